"""The report's figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from analysis.findings import describe_design
from analysis.measures import CONTRASTS, DIRECT_CONTRAST, PRIMARY_CONTRAST
from analysis.results import ExperimentResults
from analysis.schema import KINDS, TARGETS

# Colours that stay apart for colour-blind readers, and markers that stay apart in print.
_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#00806a", "#777777"
_STYLES = {
    "correct": {"color": _BLUE, "marker": "o", "label": "correct object"},
    "control": {"color": _ORANGE, "marker": "s", "label": "control"},
    "gap": {"color": _GREEN, "marker": "D", "label": "gap (correct minus control)"},
}
_UNITS = {
    "prior_logp": "prior log-probability (nats)",
    "pmi": "raw PMI (nats)",
    "net_pmi": "net PMI (nats)",
    "mrr_change": "raw MRR change",
    "net_mrr_change": "net MRR change",
}


@dataclass(frozen=True)
class Plate:
    name: str
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class _Panel:
    title: str
    contrast: str
    measure: str
    targets: Sequence[str] = TARGETS


def arrow(contrast: str) -> str:
    return contrast.replace(">", " \N{RIGHTWARDS ARROW} ")


def experiment_plates(results: ExperimentResults) -> Iterator[Plate]:
    """The main figure first."""

    def plate(name: str, title: str, caption: str, panels: list[_Panel]) -> Plate:
        return Plate(f"{results.name}-{name}", title, caption, _draw(results, panels))

    priors = plate(
        "prior",
        "What the model knows before an intervention",
        "The paper's figure 1: the prior log-probability of each kind of statement.",
        [_Panel(kind, f"super>{kind}", "prior_logp") for kind in KINDS],
    )
    if results.last_step == 0:
        yield priors
        return
    yield plate(
        "summary",
        "From a class to its members",
        "One update teaches the super-statement. Left: its effect on that statement. Middle: its effect on "
        "the sub-statement. Right: the paired difference of the middle panel, which is the primary contrast.",
        [
            _Panel(f"The premise itself ({arrow(DIRECT_CONTRAST)})", DIRECT_CONTRAST, "net_pmi"),
            _Panel(f"A member ({arrow(PRIMARY_CONTRAST)})", PRIMARY_CONTRAST, "net_pmi"),
            _Panel(f"The gap ({arrow(PRIMARY_CONTRAST)})", PRIMARY_CONTRAST, "net_pmi", ["gap"]),
        ],
    )
    yield priors
    yield plate(
        "pmi",
        "Raw PMI, from each premise to each hypothesis",
        "The paper's figure 2: posterior minus prior. Rows are what was taught; columns are what was asked.",
        [_Panel(arrow(contrast), contrast, "pmi") for contrast in CONTRASTS],
    )
    yield plate(
        "net-pmi",
        "Net PMI, from each premise to each hypothesis",
        "The same, less the sham update: what momentum, weight decay and the background do by themselves.",
        [_Panel(arrow(contrast), contrast, "net_pmi") for contrast in CONTRASTS],
    )
    yield plate(
        "net-pmi-gap",
        "The gap in net PMI",
        "Correct minus control within each row. Judge a difference here, not by whether two bands overlap.",
        [_Panel(arrow(contrast), contrast, "net_pmi", ["gap"]) for contrast in CONTRASTS],
    )
    yield plate(
        "mrr",
        "Change in rank",
        "The paper's figure 3: the change in the sub-statement's mean reciprocal rank when the "
        "super-statement is taught, then the same less the sham, and its gap.",
        [
            _Panel(f"Raw ({arrow(PRIMARY_CONTRAST)})", PRIMARY_CONTRAST, "mrr_change"),
            _Panel("Net", PRIMARY_CONTRAST, "net_mrr_change"),
            _Panel("Net gap", PRIMARY_CONTRAST, "net_mrr_change", ["gap"]),
        ],
    )


def _draw(results: ExperimentResults, panels: list[_Panel]) -> Figure:
    figure, grid = _grid(rows=len(panels) // 3)
    for index, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
        is_change = panel.measure != "prior_logp"
        for target in panel.targets:
            curve = results.curve(panel.contrast, target, panel.measure)
            _plot_band(axes, curve[curve["step"] > 0] if is_change else curve, target)
        if is_change:
            axes.axhline(0, color=_GREY, linewidth=0.8, zorder=1)
            axes.set_xlim(0, 1.03 * results.last_step)
        axes.set_title(panel.title, fontsize=11)
        # One scale for a measure, so that a tiny effect does not look as large as the others.
        alike = next(i for i, other in enumerate(panels) if other.measure == panel.measure)
        if alike != index:
            axes.sharey(grid[alike])
            axes.autoscale(axis="y")
        if index % 3 == 0 or alike == index:
            axes.set_ylabel(_UNITS[panel.measure])
    _add_legend(figure)
    figure.supxlabel(f"Bands are 95% intervals. {describe_design(results)}.", fontsize=8.5, color="#555555")
    return figure


def _plot_band(axes: Axes, curve: pd.DataFrame, target: str) -> None:
    color = _STYLES[target]["color"]
    axes.plot(curve["step"], curve["estimate"], markersize=3.5, linewidth=1.5, **_STYLES[target])  # type: ignore[arg-type]
    if len(curve) == 1:
        axes.vlines(curve["step"], curve["low"], curve["high"], color=color, alpha=0.3, linewidth=8)
    else:
        axes.fill_between(curve["step"], curve["low"], curve["high"], color=color, alpha=0.17, linewidth=0)


def training_plate(metrics: pd.DataFrame) -> Plate:
    figure, (mlm, sop, accuracy) = _grid(rows=1)
    lines = [
        (mlm, "mlm_loss", "training", _GREY, "-"),
        (mlm, "held_out_mlm_loss", "held out", _BLUE, ".-"),
        (mlm, "held_out_mask_loss", "held out, at [MASK] only", _GREEN, ".-"),
        (mlm, "held_out_unigram_loss", "unigram model, at [MASK]", _ORANGE, "--"),
        (sop, "sop_loss", "training", _GREY, "-"),
        (sop, "held_out_sop_loss", "held out", _BLUE, ".-"),
        (accuracy, "sop_accuracy", "training", _GREY, "-"),
        (accuracy, "held_out_sop_accuracy", "held out", _BLUE, ".-"),
    ]
    for axes, column, label, color, style in lines:
        if column in metrics:
            known = metrics.dropna(subset=column)
            axes.plot(known["step"], known[column], style, color=color, linewidth=1.3, label=label)
    for axes, title in ((mlm, "Masked words"), (sop, "Sentence order"), (accuracy, "Sentence order")):
        axes.set_title(title, fontsize=11)
        axes.set_ylabel("accuracy" if axes is accuracy else "loss (nats)")
    _add_legend(figure)
    caption = "Training values are means since the previous point, with any dropout on."
    return Plate("training", "Pre-training", caption, figure)


def _grid(rows: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, 1.2 + 2.4 * rows), layout="constrained")
    figure.subplots(rows, 3, sharex=True)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e8e8e8")
        axes.set_axisbelow(True)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in figure.axes[-3:]:
        axes.set_xlabel("pre-training step")
    return figure, figure.axes


def _add_legend(figure: Figure) -> None:
    lines = {
        label: line
        for axes in figure.axes
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=4, frameon=False)
