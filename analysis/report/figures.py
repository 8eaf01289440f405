"""An experiment's figures: its estimates as curves over the pre-training steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

from analysis.report.content import ReportFigure, arrow
from analysis.report.drawing import (
    TARGET_STYLES,
    UNITS,
    add_footnote,
    add_legend,
    grid,
    plot_band,
    zero_line,
)
from analysis.report.findings import describe_design
from analysis.report.results import ExperimentResults
from analysis.report.single_model import single_model_figures
from analysis.stats.measures import (
    DIRECT_CONTRAST,
    PAIRS,
    PRIMARY_CONTRAST,
    TRANSFER,
    VALIDITY,
)
from analysis.store.columns import KINDS, TARGETS


@dataclass(frozen=True)
class _Panel:
    """One plot of a figure, with a curve for each of its targets."""

    title: str
    contrast: str
    measure: str = "net_pmi"
    targets: Sequence[str] = TARGETS
    own_scale: bool = False  # Otherwise it shares the scale of its measure's first panel.


def experiment_figures(results: ExperimentResults) -> Iterator[ReportFigure]:
    """Every figure that the experiment has estimates for, the main one first."""
    if results.estimates["step"].nunique() == 1 and not results.is_untrained:
        yield from single_model_figures(results)
        return
    for name, title, caption, panels in _layouts():
        if results.is_untrained and name != "prior":
            continue
        # The last panel holds what a figure is about. Validity and transfer may be off, and ranks unknown.
        if results.has(panels[-1].contrast, "correct", panels[-1].measure):
            yield ReportFigure(f"{results.name}-{name}", title, caption, _draw(results, panels))


def _layouts() -> Iterator[tuple[str, str, str, list[_Panel]]]:
    """Each figure's name, title, caption and panels."""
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
            plot_band(
                axes, results.trained_curve(panel.contrast, target, panel.measure), TARGET_STYLES[target]
            )
        if panel.measure != "prior_logp":
            zero_line(axes)
            axes.set_xlim(0, 1.03 * results.last_step)
        axes.set_title(panel.title)
        # One scale for a measure, so that a tiny effect does not look as large as the others.
        first_of_measure = [other.measure for other in panels].index(panel.measure)
        shares_scale = first_of_measure != index and not panel.own_scale
        if shares_scale:
            axes.sharey(all_axes[first_of_measure])
            axes.autoscale(axis="y")
        if index % columns == 0 or not shares_scale:
            axes.set_ylabel(UNITS[panel.measure])
    add_legend(figure)
    add_footnote(figure, describe_design(results))
    return figure
