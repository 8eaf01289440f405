"""Several runs side by side. Those that differ only in their seed are replicates, and are pooled."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from analysis.report.content import Finding, ReportFigure, Section, Table, arrow, counted, with_interval
from analysis.report.drawing import PALETTE, UNITS, add_footnote, add_legend, grid, plot_band, zero_line
from analysis.report.findings import describe_design, verdict_finding
from analysis.report.results import ExperimentResults, RunResults, analyse, pick, read_steps
from analysis.stats.measures import DIRECT_CONTRAST, PRIMARY_CONTRAST, TRANSFER, VALIDITY, main_target
from analysis.store.manifest import Manifest, defining_settings

_SHOWN = [
    (DIRECT_CONTRAST, "correct"),
    (PRIMARY_CONTRAST, "gap"),
    (VALIDITY, "correct"),
    (TRANSFER, "correct"),
]


@dataclass(frozen=True, eq=False)
class Compared:
    """One experiment of one run, or of several replicates."""

    runs: list[str]
    results: ExperimentResults

    @property
    def label(self) -> str:
        return f"{' + '.join(self.runs)}: {self.results.name}"


def compare(runs: Sequence[RunResults]) -> list[Compared]:
    """Each experiment alone, then each pool of replicates."""
    alone = [Compared([run.name], experiment) for run in runs for experiment in run.experiments]
    alike: dict[str, dict[int, tuple[RunResults, ExperimentResults]]] = defaultdict(dict)
    for run in runs:
        for experiment in run.experiments:
            if run.manifest and not experiment.record.released and not experiment.is_partial:
                # A second run with the same seed is a copy, and no further evidence.
                seed = run.manifest.recipe["seed"]
                alike[_all_but_seed(run.manifest, experiment)].setdefault(seed, (run, experiment))
    pools = (_pool(list(replicates.values())) for replicates in alike.values() if len(replicates) > 1)
    return alone + [pool for pool in pools if pool]


def _all_but_seed(manifest: Manifest, experiment: ExperimentResults) -> str:
    """A key that replicates share."""
    settings = defining_settings(manifest.recipe) | {"seed": None}
    design = experiment.record.model_dump(include={"trials", "batch_size", "items_sha256", "plan"})
    return json.dumps([settings, manifest.corpus.sha256, experiment.name, design], sort_keys=True)


def _pool(replicates: list[tuple[RunResults, ExperimentResults]]) -> Compared | None:
    steps = sorted(set.intersection(*(set(experiment.estimates["step"]) for _, experiment in replicates)))
    if not steps:
        return None
    observations = pd.concat(
        [
            read_steps(run.paths, run.paths.experiment(experiment.name), steps).assign(replicate=number)
            for number, (run, experiment) in enumerate(replicates)
        ],
        ignore_index=True,
    )
    first = replicates[0][1]
    pooled = analyse(first.name, first.record, observations, first.schedule, counts=None)
    return Compared([run.name for run, _ in replicates], pooled)


def comparison_section(compared: Sequence[Compared]) -> Section:
    pools = [each for each in compared if len(each.runs) > 1]
    caveats = [
        "Runs that differ in more than their seed are shown side by side, and no difference is tested."
    ]
    if pools:
        caveats.append("A pool's intervals allow for the variation between its seeds, so two give wide ones.")
    shown = [(c, t) for c, t in _SHOWN if any(len(each.results.curve(c, t, "net_pmi")) for each in compared)]
    pooled = {(run, pool.results.name) for pool in pools for run in pool.runs}
    summarised = [
        each for each in compared if each in pools or (each.runs[0], each.results.name) not in pooled
    ]
    return Section(
        title="Comparison",
        findings=[finding for each in summarised for finding in _findings(each)],
        caveats=caveats,
        figures=[_figure(compared, summarised, shown)] if shown else [],
        tables=[_last_table(compared, shown), _design_table(compared)] if shown else [],
    )


def _findings(compared: Compared) -> Iterator[Finding]:
    who = compared.label + (
        f" ({counted(len(compared.runs), 'replicate')})" if len(compared.runs) > 1 else ""
    )
    for contrast in (PRIMARY_CONTRAST, VALIDITY, TRANSFER):
        if finding := verdict_finding(compared.results, contrast):
            yield replace(finding, claim=f"{who}. {finding.claim}")


def _figure(
    compared: Sequence[Compared], banded: Sequence[Compared], shown: list[tuple[str, str]]
) -> ReportFigure:
    figure, panels = grid(rows=1, columns=len(shown))
    for axes, (contrast, target) in zip(panels, shown, strict=True):
        for number, each in enumerate(banded):
            style = {
                "color": PALETTE[number % len(PALETTE)],
                "marker": "osD^v"[number % 5],
                "label": each.label,
            }
            plot_band(axes, each.results.trained_curve(contrast, target, "net_pmi"), style)
            for replicate in compared if len(each.runs) > 1 else ():
                if (
                    replicate is not each
                    and replicate.runs[0] in each.runs
                    and replicate.results.name == each.results.name
                ):
                    curve = replicate.results.trained_curve(contrast, target, "net_pmi")
                    axes.plot(
                        curve["step"], curve["estimate"], color=style["color"], linewidth=0.6, alpha=0.6
                    )
        zero_line(axes)
        axes.set_title(arrow(contrast) + (", gap" if target == "gap" else ""))
    panels[0].set_ylabel(UNITS["net_pmi"])
    add_legend(figure)
    add_footnote(figure, "; ".join(dict.fromkeys(describe_design(each.results) for each in banded)))
    return ReportFigure(
        "comparison", "Net PMI across the runs", "Thin lines are single replicates of a pool.", figure
    )


def _last_table(compared: Sequence[Compared], shown: list[tuple[str, str]]) -> Table:
    def cell(results: ExperimentResults, contrast: str, target: str) -> str:
        curve, trend = (
            results.curve(contrast, target, "net_pmi"),
            pick(results.trends, contrast, target, "net_pmi"),
        )
        verdict = f", {trend['verdict'].iloc[0]}" if len(trend) and target == main_target(contrast) else ""
        return with_interval(curve.iloc[-1]) + verdict if len(curve) else ""

    rows = [
        [e.label, f"{e.results.last_step:,}", *(cell(e.results, *what) for what in shown)] for e in compared
    ]
    headings = ["Run", "Step", *(f"{arrow(contrast)}, {target}" for contrast, target in shown)]
    return Table("Net PMI at the last checkpoint", "In nats, with the verdict on its trend.", headings, rows)


def _design_table(compared: Sequence[Compared]) -> Table:
    rows = [[each.label, describe_design(each.results)] for each in compared if len(each.runs) == 1]
    return Table(
        "Designs", "Effects compare only where the batch and the rate are the same.", ["Run", "Design"], rows
    )
