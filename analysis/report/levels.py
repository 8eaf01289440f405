"""The findings on an effect's level at the last checkpoint, as opposed to its trend."""

from analysis.report.content import About, Finding, as_sentence, capitalised, open_question
from analysis.report.numbers import as_percent, in_prose
from analysis.report.presentation import Level, Quantity
from analysis.report.results import ExperimentResults
from analysis.stats.verdicts import NEGLIGIBLE_SHARE, level_verdict


def lead_finding(results: ExperimentResults) -> Finding:
    """On the best subject control. Without one, it says that nothing here can show inference."""
    if results.lead:
        return level_finding(results, results.presentation.level_of(results.lead))
    missing = next(iter(results.design.subject_controls), None)
    quantity = Quantity(missing) if missing else Quantity(results.featured.contrast, "specific")
    return Finding(
        "This experiment has no subject control, so it cannot show that the model learnt about a subject.",
        "Most of an effect is usually that the object became a likelier word, whatever it was said of. "
        f"{results.presentation.for_a_subject_control}",
        About(results.name, *quantity, kind="level", verdict="inconclusive"),
    )


def level_finding(results: ExperimentResults, level: Level) -> Finding:
    def in_words(part: str | Quantity) -> str:
        return part if isinstance(part, str) else in_prose(results.at_end(part), part.is_of_rank)

    share = results.share(level.quantity)
    verdict = level_verdict(results.at_end(level.quantity), share)
    claim = {
        "positive": level.above,
        "negative": level.below,
        "negligible": level.negligible or as_sentence(f"the effect in {level.quantity} is negligible"),
        "inconclusive": open_question(level.question),
    }[verdict]
    sentences = [f"{capitalised(results.at_last)} {''.join(map(in_words, level.evidence))}"]
    if share is not None:
        within = f", and so within {NEGLIGIBLE_SHARE:.0%}" if verdict == "negligible" else ""
        sentences.append(f"That is {as_percent(share)} of {results.whole_name(level.quantity)}{within}.")
    sentences.append("".join(map(in_words, level.remark)).strip())
    about = About(results.name, *level.quantity, kind="level", verdict=verdict)
    return Finding(claim, " ".join(filter(None, sentences)), about)
