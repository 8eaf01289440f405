"""The findings on each effect's level at the last checkpoint, as opposed to its trend."""

from collections.abc import Iterator

from analysis.report.content import Finding, by_sign, with_interval
from analysis.report.presentation import Quantity
from analysis.report.results import ExperimentResults


def level_findings(results: ExperimentResults) -> Iterator[Finding]:
    def in_words(part: str | Quantity) -> str:
        return part if isinstance(part, str) else with_interval(results.curve(*part).iloc[-1])

    for level in results.presentation.levels:
        curve = results.curve(*level.quantity)
        if len(curve):
            claim = by_sign(curve.iloc[-1], level.above, level.below, level.question)
            evidence = f"{results.at_last.capitalize()} {''.join(map(in_words, level.evidence))}"
            yield Finding(claim, evidence, level.is_main)
