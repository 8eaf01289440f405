"""The figures of one checkpoint. There is no curve to draw, so contrasts stand under one another."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from analysis.report.conditions import describe_design
from analysis.report.content import ReportFigure
from analysis.report.drawing import TARGET_STYLES, add_footnote, add_legend, dot_grid, plot_dots
from analysis.report.presentation import Panel
from analysis.report.results import ExperimentResults


def single_model_figures(results: ExperimentResults, controls_subject: bool) -> Iterator[ReportFigure]:
    for layout in results.presentation.dots:
        if layout.controls_subject == controls_subject:
            figure = _draw(results, layout.panels)
            yield ReportFigure(f"{results.name}-{layout.name}", layout.title, layout.caption, figure)


def _draw(results: ExperimentResults, wanted: Sequence[Panel]) -> Figure:
    """Leaves out the contrasts that have no estimate, and the panels that then have none."""
    narrowed = [
        (panel, [name for name in panel.contrasts if results.has(name, "correct", panel.measure)])
        for panel in wanted
    ]
    panels = [(panel, contrasts) for panel, contrasts in narrowed if contrasts] or narrowed[:1]

    figure, all_axes = dot_grid(len(panels), most_rows=max(len(contrasts) for _, contrasts in panels))
    for axes, (panel, contrasts) in zip(all_axes, panels, strict=True):
        table = results.whole[results.whole["measure"] == panel.measure]
        series = [(table[table["target"] == target], TARGET_STYLES[target]) for target in panel.targets]
        labels = {name: results.label(name, panel.measure) for name in contrasts}
        plot_dots(axes, series, "contrast", labels, panel.measure)
    add_legend(figure)
    add_footnote(figure, describe_design(results))
    return figure
