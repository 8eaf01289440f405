"""An experiment's figures: its estimates as curves over the pre-training steps."""

import math
from collections.abc import Iterator

from matplotlib.figure import Figure

from analysis.report.conditions import describe_design
from analysis.report.content import ReportFigure
from analysis.report.drawing import TARGET_STYLES, UNITS, add_footnote, add_legend, grid, plot_band, zero_line
from analysis.report.presentation import Panel
from analysis.report.results import ExperimentResults
from analysis.report.single_model import single_model_figures


def experiment_figures(results: ExperimentResults, controls_subject: bool) -> Iterator[ReportFigure]:
    """Those that the experiment has estimates for, and that do or do not control the subject."""
    if results.estimates["step"].nunique() == 1 and not results.is_untrained:
        yield from single_model_figures(results, controls_subject)
        return
    for layout in results.presentation.curves:
        plots = [(panel, contrast) for panel in layout.panels for contrast in panel.contrasts]
        # The last plot holds what a figure is about. A contrast may be switched off, and ranks unknown.
        panel, contrast = plots[-1]
        if results.is_untrained and panel.measure != "prior_logp":
            continue
        if layout.controls_subject == controls_subject and results.has(contrast, "correct", panel.measure):
            yield ReportFigure(
                f"{results.name}-{layout.name}", layout.title, layout.caption, _draw(results, plots)
            )


def _draw(results: ExperimentResults, plots: list[tuple[Panel, str]]) -> Figure:
    """A plot for each panel and contrast, with a curve for each of the panel's targets."""
    columns = min(len(plots), 3)
    figure, all_axes = grid(math.ceil(len(plots) / columns), columns)
    for index, (axes, (panel, contrast)) in enumerate(zip(all_axes, plots, strict=False)):
        for target in panel.targets:
            plot_band(axes, results.trained_curve(contrast, target, panel.measure), TARGET_STYLES[target])
        if panel.measure != "prior_logp":
            zero_line(axes)
            axes.set_xlim(0, 1.03 * results.last_step)
        axes.set_title(panel.title or results.label(contrast, panel.measure))
        # One scale for a measure, so that a tiny effect does not look as large as the others.
        first_of_measure = [other.measure for other, _ in plots].index(panel.measure)
        shares_scale = first_of_measure != index and not panel.own_scale
        if shares_scale:
            axes.sharey(all_axes[first_of_measure])
            axes.autoscale(axis="y")
        if index % columns == 0 or not shares_scale:
            axes.set_ylabel(UNITS[panel.measure])
    for index in range(len(plots), len(all_axes)):  # The plot above an empty place takes over its axis.
        above = all_axes[index - columns]
        above.tick_params(labelbottom=True)
        above.set_xlabel(all_axes[index].get_xlabel())
        all_axes[index].set_axis_off()
    add_legend(figure)
    add_footnote(figure, describe_design(results))
    return figure
