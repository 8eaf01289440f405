"""The figures of one checkpoint. There is no curve to draw, so contrasts stand under one another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from analysis.report.content import ReportFigure, arrow
from analysis.report.drawing import GREY, TARGET_STYLES, UNITS, add_footnote, add_legend, grid
from analysis.report.findings import describe_design
from analysis.report.results import ExperimentResults
from analysis.stats.measures import PAIRS, TARGETS_AND_GAP, TRANSFER, VALIDITY
from analysis.store.columns import KINDS, TARGETS


@dataclass(frozen=True)
class _DotPanel:
    """One plot of a measure, with a row for each contrast and in it a dot for each target."""

    measure: str
    contrasts: Sequence[str]
    targets: Sequence[str] = TARGETS


def single_model_figures(results: ExperimentResults) -> Iterator[ReportFigure]:
    caption = "Net PMI. Validity and transfer control the premise's subject, and have their own scale."
    net = [
        _DotPanel("net_pmi", PAIRS, TARGETS_AND_GAP),
        _DotPanel("net_pmi", (VALIDITY, TRANSFER), ["correct"]),
    ]
    yield ReportFigure(f"{results.name}-summary", "What one update teaches", caption, _draw(results, net))
    raw = [
        _DotPanel("prior_logp", [f"super>{kind}" for kind in KINDS]),
        _DotPanel("pmi", PAIRS),
        _DotPanel("mrr_change", PAIRS),
    ]
    yield ReportFigure(
        f"{results.name}-raw", "Priors and raw effects", "The paper's measures.", _draw(results, raw)
    )


def _draw(results: ExperimentResults, wanted: Sequence[_DotPanel]) -> Figure:
    """Leaves out the contrasts that have no estimate, and the panels that then have none."""
    narrowed = []
    for panel in wanted:
        estimated = [name for name in panel.contrasts if results.has(name, "correct", panel.measure)]
        narrowed.append(replace(panel, contrasts=estimated))
    panels = [panel for panel in narrowed if panel.contrasts] or narrowed[:1]

    figure, all_axes = grid(rows=1, columns=len(panels), share_x=False)
    figure.set_figheight(5)
    for axes, panel in zip(all_axes, panels, strict=True):
        _plot_dots(axes, results, panel)
    add_legend(figure)
    add_footnote(figure, describe_design(results))
    return figure


def _plot_dots(axes: Axes, results: ExperimentResults, panel: _DotPanel) -> None:
    table, contrasts = results.estimates, panel.contrasts
    table = table[table["contrast"].isin(contrasts) & (table["measure"] == panel.measure)]
    for number, target in enumerate(panel.targets):
        rows, style = table[table["target"] == target], TARGET_STYLES[target]
        offset = 0.24 * (number - (len(panel.targets) - 1) / 2)  # from the middle of the contrast's row
        heights = [contrasts.index(name) + offset for name in rows["contrast"]]
        axes.plot(rows["estimate"], heights, linestyle="", markersize=4, **style)
        axes.hlines(heights, rows["low"], rows["high"], color=style["color"], alpha=0.3, linewidth=5)
    is_prior = panel.measure == "prior_logp"  # A prior does not depend on the premise.
    labels = [name.removeprefix("super>") if is_prior else arrow(name) for name in contrasts]
    axes.set_yticks(range(len(contrasts)), labels)
    axes.set(ylim=(len(contrasts) - 0.5, -0.5), xlabel=UNITS[panel.measure])
    axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=ScalarFormatter())
    if not is_prior:
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
