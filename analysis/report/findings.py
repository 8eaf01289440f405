"""Which of an experiment's findings open its report, and in what order the others follow."""

from collections.abc import Iterator

from analysis.report.content import About, Finding
from analysis.report.cooccurrence import cooccurrence_findings
from analysis.report.levels import lead_finding, level_finding
from analysis.report.results import ExperimentResults
from analysis.report.sweep import sweep_finding
from analysis.report.trajectories import trajectory_findings
from analysis.report.trends import trend_finding

MOST_OPENING_FINDINGS = 4


def experiment_findings(results: ExperimentResults) -> tuple[list[Finding], list[Finding]]:
    """Those that open the report, and the others. The first is always on the subject control."""
    if results.is_untrained:
        evidence = "Adam has no moments yet, so an update there says nothing about pre-training."
        about = About(results.name, *results.featured, kind="level", verdict="inconclusive")
        return [Finding("Only the untrained model has been probed.", evidence, about)], []
    opening: list[Finding] = []
    further: list[Finding] = []
    for finding, may_open in _in_order(results):
        if finding:
            (opening if may_open and len(opening) < MOST_OPENING_FINDINGS else further).append(finding)
    return opening, further


def _in_order(results: ExperimentResults) -> Iterator[tuple[Finding | None, bool]]:
    """Each finding that there may be, and whether it may be among the opening ones."""
    featured, levels = results.featured, results.presentation.levels
    yield lead_finding(results), True
    if not results.lead:
        yield level_finding(results, results.presentation.level_of(featured)), True
    if results.is_sweep:
        yield sweep_finding(results), True
    if results.is_trajectory:
        yield from ((finding, True) for finding in trajectory_findings(results))
    yield trend_finding(results, featured.contrast), True
    for level in levels:
        if level.quantity != featured and results.has(*level.quantity):
            yield level_finding(results, level), level.may_open
            if level.quantity.measure == "net_pmi":
                yield trend_finding(results, level.quantity.contrast), False
    yield from ((finding, False) for finding in cooccurrence_findings(results))
