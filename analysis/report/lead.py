"""The figure that opens a report: the subject control in nats, and as a share of its whole."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.report.conditions import describe_design
from analysis.report.content import ReportFigure
from analysis.report.drawing import BLUE, GREY, add_footnote, dot_grid, grid, plot_band, plot_dots, zero_line
from analysis.report.numbers import PERCENT, Unit
from analysis.report.presentation import Quantity
from analysis.report.results import ExperimentResults
from analysis.stats.measures import SHARE
from analysis.stats.verdicts import NEGLIGIBLE_SHARE

GREY_STRIP = f"The grey strip is what counts as negligible: within {NEGLIGIBLE_SHARE:.0%} of the whole."

_STYLE: dict[str, Any] = {"color": BLUE, "marker": "o"}
_SHARE_LABEL = "share of the whole (%)"
_MOST_ROWS = 12


def lead_figure(results: ExperimentResults) -> ReportFigure:
    featured = results.featured
    effect = results.trained_curve(*featured)
    if len(effect) > 1:
        shares = results.trained_curve(*featured._replace(measure=SHARE))
        figure = effect_and_share_curves(featured, effect, shares, "step", "pre-training step")
        figure.axes[0].set_xlim(0, 1.03 * results.last_step)
    else:
        quantities = [level.quantity for level in results.presentation.levels if results.has(*level.quantity)]
        controls = [each for each in quantities if results.design.controls_subject(*each[:2])]
        shown = dict.fromkeys([featured, *controls][:_MOST_ROWS])
        figure = effect_and_share_dots({str(each): (results, each) for each in shown})
    add_footnote(figure, describe_design(results))
    title = "What is learnt about the subject" if results.lead else "The effect, with no subject control"
    caption = f"Left: net PMI. Right: the same as a share of {results.whole_name(featured)}. {GREY_STRIP}"
    return ReportFigure(f"{results.name}-lead", title, caption, figure)


def effect_and_share_curves(
    quantity: Quantity, effect: pd.DataFrame, shares: pd.DataFrame, x: str, x_label: str
) -> Figure:
    figure, (left, right) = grid(rows=1, columns=2, x_label=x_label)
    unit = Unit.fitting(effect)
    plot_band(left, unit.of(effect), _STYLE, x)
    left.set(title=str(quantity), ylabel=f"net PMI ({unit.name})")
    plot_band(right, PERCENT.of(shares), _STYLE, x)
    right.axhspan(-100 * NEGLIGIBLE_SHARE, 100 * NEGLIGIBLE_SHARE, color=GREY, alpha=0.2, linewidth=0)
    right.set(title="As a share", ylabel=_SHARE_LABEL)
    zero_line(left)
    zero_line(right)
    _say_if_empty(right, shares)
    return figure


def effect_and_share_dots(shown: Mapping[str, tuple[ExperimentResults, Quantity]]) -> Figure:
    """A row for each label, with its quantity at its experiment's last checkpoint."""

    def table(rows: Mapping[str, pd.Series | None]) -> pd.DataFrame:
        known = [{**row, "label": label} for label, row in rows.items() if row is not None]
        return pd.DataFrame(known, columns=["label", "estimate", "low", "high"])

    effects = table({label: results.at_end(quantity) for label, (results, quantity) in shown.items()})
    shares = table({label: results.share(quantity) for label, (results, quantity) in shown.items()})
    figure, (left, right) = dot_grid(columns=2, most_rows=len(shown))
    unit = Unit.fitting(effects)
    plot_dots(left, [(unit.of(effects), _STYLE)], "label", {label: label for label in shown}, "net_pmi")
    left.set_xlabel(f"net PMI ({unit.name})")
    plot_dots(right, [(PERCENT.of(shares), _STYLE)], "label", dict.fromkeys(shown, ""), "net_pmi")
    right.axvspan(-100 * NEGLIGIBLE_SHARE, 100 * NEGLIGIBLE_SHARE, color=GREY, alpha=0.2, linewidth=0)
    right.set_xlabel(_SHARE_LABEL)
    _say_if_empty(right, shares)
    return figure


def _say_if_empty(axes: Axes, shares: pd.DataFrame) -> None:
    if shares.empty:
        why = "No share: the effect is its own whole,\nor the whole is not clearly above 0."
        axes.text(0.5, 0.75, why, transform=axes.transAxes, horizontalalignment="center")
