"""An experiment's figures, and pre-training's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from analysis.report.content import ReportFigure, arrow
from analysis.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    UNITS,
    add_footnote,
    add_legend,
    grid,
    plot_band,
    zero_line,
)
from analysis.report.findings import describe_design
from analysis.report.results import ExperimentResults
from analysis.stats.measures import (
    DIRECT_CONTRAST,
    PAIRS,
    PRIMARY_CONTRAST,
    TARGETS_AND_GAP,
    TRANSFER,
    VALIDITY,
)
from analysis.store.columns import KINDS, TARGETS

# Markers that stay apart in print.
_STYLES = {
    "correct": {"color": BLUE, "marker": "o", "label": "correct object"},
    "control": {"color": ORANGE, "marker": "s", "label": "control"},
    "gap": {"color": GREEN, "marker": "D", "label": "gap (correct minus control)"},
}

# A panel of dots: its measure, contrasts and targets.
_Dots = tuple[str, Sequence[str], Sequence[str]]


@dataclass(frozen=True)
class _Panel:
    title: str
    contrast: str
    measure: str = "net_pmi"
    targets: Sequence[str] = TARGETS
    own_scale: bool = False


def experiment_figures(results: ExperimentResults) -> Iterator[ReportFigure]:
    """The main figure first."""
    if results.estimates["step"].nunique() == 1 and not results.is_untrained:
        yield from _single_model_figures(results)
        return
    for name, title, caption, panels in _layouts():
        is_shown = name == "prior" or not results.is_untrained
        if is_shown and any(
            len(results.curve(each.contrast, "correct", each.measure)) for each in panels[-1:]
        ):
            yield ReportFigure(f"{results.name}-{name}", title, caption, _draw(results, panels))


def _layouts() -> Iterator[tuple[str, str, str, list[_Panel]]]:
    primary = arrow(PRIMARY_CONTRAST)
    yield (
        "summary",
        "From a class to its members",
        "One update teaches the super-statement. Left: its effect on that statement. Middle: its effect on "
        "the sub-statement. Right: the paired difference of the middle panel, which is the primary contrast.",
        [
            _Panel(f"The premise itself ({arrow(DIRECT_CONTRAST)})", DIRECT_CONTRAST),
            _Panel(f"A member ({primary})", PRIMARY_CONTRAST),
            _Panel(f"The gap ({primary})", PRIMARY_CONTRAST, targets=["gap"]),
        ],
    )
    yield (
        VALIDITY,
        "Validity: does the premise's subject matter?",
        "Left: the sub-statement after the super-statement. Right, on its own scale: how much of that is "
        "lost when a sibling of the class is the premise's subject.",
        [
            _Panel(f"After the valid premise ({primary})", PRIMARY_CONTRAST, targets=["correct"]),
            _Panel("Valid premise minus sibling's premise", VALIDITY, targets=["correct"], own_scale=True),
        ],
    )
    yield (
        TRANSFER,
        "Transfer: does a new fact about a class reach its members?",
        "A new object is taught of the item's class, and separately of an unrelated one. Transfer is how "
        "much more the taught class's member gains than the other's, averaged over both.",
        [
            _Panel("In log-probability", TRANSFER, targets=["correct"]),
            _Panel("In reciprocal rank", TRANSFER, "net_mrr_change", ["correct"]),
        ],
    )
    yield (
        "prior",
        "What the model knows before an intervention",
        "The paper's figure 1: the prior log-probability of each kind of statement.",
        [_Panel(kind, f"super>{kind}", "prior_logp") for kind in KINDS],
    )
    yield (
        "pmi",
        "Raw PMI, from each premise to each hypothesis",
        "The paper's figure 2: posterior minus prior. Rows are what was taught; columns are what was asked.",
        [_Panel(arrow(contrast), contrast, "pmi") for contrast in PAIRS],
    )
    yield (
        "net-pmi",
        "Net PMI, from each premise to each hypothesis",
        "The same, less the sham update: what momentum, weight decay and the background do by themselves.",
        [_Panel(arrow(contrast), contrast) for contrast in PAIRS],
    )
    yield (
        "net-pmi-gap",
        "The gap in net PMI",
        "Correct minus control within each row. Judge a difference here, not by whether two bands overlap.",
        [_Panel(arrow(contrast), contrast, targets=["gap"]) for contrast in PAIRS],
    )
    yield (
        "mrr",
        "Change in rank",
        "The paper's figure 3: the change in the sub-statement's mean reciprocal rank when the "
        "super-statement is taught, then the same less the sham, and its gap.",
        [
            _Panel(f"Raw ({primary})", PRIMARY_CONTRAST, "mrr_change"),
            _Panel("Net", PRIMARY_CONTRAST, "net_mrr_change"),
            _Panel("Net gap", PRIMARY_CONTRAST, "net_mrr_change", ["gap"]),
        ],
    )


def _draw(results: ExperimentResults, panels: list[_Panel]) -> Figure:
    columns = min(len(panels), 3)
    figure, all_axes = grid(len(panels) // columns, columns)
    for index, (axes, panel) in enumerate(zip(all_axes, panels, strict=True)):
        for target in panel.targets:
            plot_band(axes, results.trained_curve(panel.contrast, target, panel.measure), _STYLES[target])
        if panel.measure != "prior_logp":
            zero_line(axes)
            axes.set_xlim(0, 1.03 * results.last_step)
        axes.set_title(panel.title)
        # One scale for a measure, so that a tiny effect does not look as large as the others.
        alike = index if panel.own_scale else [other.measure for other in panels].index(panel.measure)
        if alike != index:
            axes.sharey(all_axes[alike])
            axes.autoscale(axis="y")
        if index % columns == 0 or alike == index:
            axes.set_ylabel(UNITS[panel.measure])
    add_legend(figure)
    add_footnote(figure, describe_design(results))
    return figure


def _single_model_figures(results: ExperimentResults) -> Iterator[ReportFigure]:
    """With one checkpoint there is no curve to draw, so contrasts stand under one another."""
    caption = "Net PMI. Validity and transfer control the premise's subject, and have their own scale."
    groups: list[_Dots] = [
        ("net_pmi", PAIRS, TARGETS_AND_GAP),
        ("net_pmi", (VALIDITY, TRANSFER), ("correct",)),
    ]
    yield ReportFigure(f"{results.name}-summary", "What one update teaches", caption, _dots(results, groups))
    priors = ("prior_logp", [f"super>{kind}" for kind in KINDS], TARGETS)
    groups = [priors, ("pmi", PAIRS, TARGETS), ("mrr_change", PAIRS, TARGETS)]
    yield ReportFigure(
        f"{results.name}-raw", "Priors and raw effects", "The paper's measures.", _dots(results, groups)
    )


def _dots(results: ExperimentResults, groups: Sequence[_Dots]) -> Figure:
    table = results.estimates
    found = [
        (m, [c for c in contrasts if len(results.curve(c, "correct", m))], t) for m, contrasts, t in groups
    ]
    found = [group for group in found if group[1]] or found[:1]
    figure, all_axes = grid(rows=1, columns=len(found), share_x=False)
    figure.set_figheight(5)
    for axes, (measure, contrasts, targets) in zip(all_axes, found, strict=True):
        for number, target in enumerate(targets):
            rows = table[
                table["contrast"].isin(contrasts)
                & (table["target"] == target)
                & (table["measure"] == measure)
            ]
            places = [
                contrasts.index(name) + 0.24 * (number - (len(targets) - 1) / 2) for name in rows["contrast"]
            ]
            axes.plot(rows["estimate"], places, linestyle="", markersize=4, **_STYLES[target])  # type: ignore[arg-type]
            axes.hlines(
                places, rows["low"], rows["high"], color=_STYLES[target]["color"], alpha=0.3, linewidth=5
            )
        is_prior = measure == "prior_logp"
        axes.set_yticks(
            range(len(contrasts)), [c.removeprefix("super>") if is_prior else arrow(c) for c in contrasts]
        )
        axes.set(ylim=(len(contrasts) - 0.5, -0.5), xlabel=UNITS[measure])
        axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=ScalarFormatter())
        if not is_prior:
            axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    add_legend(figure)
    add_footnote(figure, describe_design(results))
    return figure


def training_figure(metrics: pd.DataFrame) -> ReportFigure:
    figure, (mlm, sop, accuracy) = grid(rows=1)
    lines = [
        (mlm, "mlm_loss", "training", GREY, "-"),
        (mlm, "held_out_mlm_loss", "held out", BLUE, ".-"),
        (mlm, "held_out_mask_loss", "held out, at [MASK] only", GREEN, ".-"),
        (mlm, "held_out_unigram_loss", "unigram model, at [MASK]", ORANGE, "--"),
        (sop, "sop_loss", "training", GREY, "-"),
        (sop, "held_out_sop_loss", "held out", BLUE, ".-"),
        (accuracy, "sop_accuracy", "training", GREY, "-"),
        (accuracy, "held_out_sop_accuracy", "held out", BLUE, ".-"),
    ]
    for axes, column, label, color, style in lines:
        if column in metrics:
            known = metrics.dropna(subset=column)
            axes.plot(known["step"], known[column], style, color=color, linewidth=1.3, label=label)
    for axes, title in ((mlm, "Masked words"), (sop, "Sentence order"), (accuracy, "Sentence order")):
        axes.set(title=title, ylabel="accuracy" if axes is accuracy else "loss (nats)")
    add_legend(figure)
    caption = "Training values are means since the previous point, with any dropout on."
    return ReportFigure("training", "Pre-training", caption, figure)
