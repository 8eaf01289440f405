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
from analysis.store.manifest import Manifest, defining_settings

_MOST_PANELS = 4


@dataclass(frozen=True, eq=False)
class Compared:
    """One experiment of one run, or of several replicates."""

    runs: list[str]
    results: ExperimentResults

    @property
    def is_pool(self) -> bool:
        return len(self.runs) > 1

    def is_replicate_in(self, pool: "Compared") -> bool:
        is_same_experiment = self.results.name == pool.results.name
        return pool.is_pool and not self.is_pool and is_same_experiment and self.runs[0] in pool.runs

    @property
    def label(self) -> str:
        return f"{' + '.join(self.runs)}: {self.results.name}"


def compare(runs: Sequence[RunResults]) -> list[Compared]:
    """Each experiment alone, then each pool of replicates."""
    alone = [Compared([run.name], experiment) for run in runs for experiment in run.experiments]
    # By what replicates share, and then by seed.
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
    design = experiment.record.model_dump(include={"trials", "batch_size", "items_sha256", "plan", "design"})
    design["estimator"] = experiment.estimator
    return json.dumps([settings, manifest.corpus.sha256, experiment.name, design], sort_keys=True)


def _pool(replicates: list[tuple[RunResults, ExperimentResults]]) -> Compared | None:
    """One analysis of the replicates' observations at the steps that all have. None if there are none."""
    steps_of_each = [set(experiment.estimates["step"]) for _, experiment in replicates]
    steps = sorted(set.intersection(*steps_of_each))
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
    pools = [each for each in compared if each.is_pool]
    caveats = [
        "Runs that differ in more than their seed are shown side by side, and no difference is tested."
    ]
    if pools:
        caveats.append("A pool's intervals allow for the variation between its seeds, so two give wide ones.")
    headlines = [
        (quantity.contrast, quantity.target)
        for each in compared
        for quantity in each.results.presentation.headline
        if each.results.has(*quantity)
    ]
    shown = list(dict.fromkeys(headlines))
    # A pool speaks for its replicates.
    summarised = [each for each in compared if not any(each.is_replicate_in(pool) for pool in pools)]
    return Section(
        title="Comparison",
        findings=[finding for each in summarised for finding in _findings(each)],
        caveats=caveats,
        figures=[_figure(compared, summarised, shown[:_MOST_PANELS])] if shown else [],
        tables=[_last_table(compared, shown), _design_table(compared)] if shown else [],
    )


def _findings(compared: Compared) -> Iterator[Finding]:
    who = compared.label
    if compared.is_pool:
        who += f" ({counted(len(compared.runs), 'replicate')})"
    for contrast in compared.results.presentation.trends:
        if finding := verdict_finding(compared.results, contrast):
            yield replace(finding, claim=f"{who}. {finding.claim}")


def _figure(
    compared: Sequence[Compared], banded: Sequence[Compared], shown: list[tuple[str, str]]
) -> ReportFigure:
    """A panel for each of `shown`, with a band for each of `banded` and a thin line for each replicate."""
    figure, panels = grid(rows=1, columns=len(shown))
    for axes, (contrast, target) in zip(panels, shown, strict=True):
        for number, each in enumerate(banded):
            style = {
                "color": PALETTE[number % len(PALETTE)],
                "marker": "osD^v"[number % 5],
                "label": each.label,
            }
            plot_band(axes, each.results.trained_curve(contrast, target, "net_pmi"), style)
            for replicate in compared:
                if replicate.is_replicate_in(each):
                    curve = replicate.results.trained_curve(contrast, target, "net_pmi")
                    axes.plot(
                        curve["step"], curve["estimate"], color=style["color"], linewidth=0.6, alpha=0.6
                    )
        zero_line(axes)
        axes.set_title(arrow(contrast) + ("" if target == "correct" else f", {target}"))
    panels[0].set_ylabel(UNITS["net_pmi"])
    add_legend(figure)
    add_footnote(figure, "; ".join(dict.fromkeys(describe_design(each.results) for each in banded)))
    return ReportFigure(
        "comparison", "Net PMI across the runs", "Thin lines are single replicates of a pool.", figure
    )


def _last_table(compared: Sequence[Compared], shown: list[tuple[str, str]]) -> Table:
    def cell(results: ExperimentResults, contrast: str, target: str) -> str:
        curve = results.curve(contrast, target, "net_pmi")
        trend = pick(results.trends, contrast, target, "net_pmi")
        verdict = (
            f", {trend['verdict'].iloc[0]}" if len(trend) and target == results.main_target(contrast) else ""
        )
        return with_interval(curve.iloc[-1]) + verdict if len(curve) else ""

    rows = []
    for each in compared:
        cells = [cell(each.results, contrast, target) for contrast, target in shown]
        rows.append([each.label, f"{each.results.last_step:,}", *cells])
    headings = ["Run", "Step", *(f"{arrow(contrast)}, {target}" for contrast, target in shown)]
    return Table("Net PMI at the last checkpoint", "In nats, with the verdict on its trend.", headings, rows)


def _design_table(compared: Sequence[Compared]) -> Table:
    rows = [[each.label, describe_design(each.results)] for each in compared if not each.is_pool]
    return Table(
        "Designs", "Effects compare only where the batch and the rate are the same.", ["Run", "Design"], rows
    )
