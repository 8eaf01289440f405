"""Pre-training in the report: its losses, and whether it beat word frequencies."""

import pandas as pd

from analysis.report.content import Finding, ReportFigure, Section
from analysis.report.drawing import BLUE, GREEN, GREY, ORANGE, add_legend, grid


def training_section(metrics: pd.DataFrame) -> Section:
    """From a row for each line of metrics.jsonl."""
    return Section("Training", findings=_findings(metrics), figures=[_figure(metrics)])


def _findings(metrics: pd.DataFrame) -> list[Finding]:
    if "held_out_mask_loss" not in metrics or metrics["held_out_mask_loss"].isna().all():
        return []
    row = metrics.dropna(subset="held_out_mask_loss").iloc[-1]
    model, unigram = row["held_out_mask_loss"], row["held_out_unigram_loss"]
    finding = Finding(
        "The model predicts held-out text better than word frequencies do."
        if model < unigram
        else "The model predicts held-out text no better than word frequencies do.",
        f"At step {row['step']:,.0f} its loss at [MASK] positions is {model:.2f} nats, against {unigram:.2f} "
        f"for a unigram model, and it puts {row['held_out_sop_accuracy']:.0%} of sentence pairs in order.",
    )
    return [finding]


def _figure(metrics: pd.DataFrame) -> ReportFigure:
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
