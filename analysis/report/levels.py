"""The findings on each effect's level at the last checkpoint, as opposed to its trend."""

from collections.abc import Iterator
from dataclasses import dataclass

from analysis.report.content import Finding, by_sign, with_interval
from analysis.report.results import ExperimentResults
from analysis.stats.measures import DIRECT_CONTRAST, PRIMARY_CONTRAST, TRANSFER, VALIDITY


@dataclass(frozen=True)
class _Wording:
    """What to say of one estimate, by where its interval lies."""

    measured: tuple[str, str, str]  # contrast, target and measure
    above: str  # the claim for an interval above 0
    below: str
    question: str  # what an interval across 0 leaves open
    evidence: str


def level_findings(results: ExperimentResults) -> Iterator[Finding]:
    for wording in _wordings(results):
        curve = results.curve(*wording.measured)
        if len(curve):
            claim = by_sign(curve.iloc[-1], wording.above, wording.below, wording.question)
            evidence = f"{results.at_last.capitalize()} {wording.evidence}"
            yield Finding(claim, evidence, is_main="net_pmi" in wording.measured)


def _wordings(results: ExperimentResults) -> list[_Wording]:
    def value(contrast: str, target: str = "correct", measure: str = "net_pmi") -> str:
        curve = results.curve(contrast, target, measure)
        return with_interval(curve.iloc[-1]) if len(curve) else ""

    return [
        _Wording(
            (PRIMARY_CONTRAST, "gap", "net_pmi"),
            "Teaching a fact about a class favours it over a control for the class's members.",
            "Teaching a fact about a class favours a control over it for the class's members.",
            "teaching a fact about a class favours it over a control for the class's members",
            f"the super-to-sub gap in net PMI is {value(PRIMARY_CONTRAST, 'gap')} nats: "
            f"{value(PRIMARY_CONTRAST)} for the correct object and {value(PRIMARY_CONTRAST, 'control')} for "
            "the control. Learning the object alone, whatever the subject, would also give such a gap.",
        ),
        _Wording(
            (VALIDITY, "correct", "net_pmi"),
            "A premise about a member's own class does more than one about a sibling class.",
            "A premise about a member's own class does less than one about a sibling class.",
            "a premise about a member's own class does more than one about a sibling class",
            f"the valid premise adds {value(VALIDITY)} nats, of its {value(PRIMARY_CONTRAST)}. "
            "The two premises differ in how much they surprise the model, which is part of this.",
        ),
        _Wording(
            (TRANSFER, "correct", "net_pmi"),
            "What is taught of a class reaches its members more than outsiders.",
            "What is taught of a class reaches outsiders more than its members.",
            "what is taught of a class reaches its members more than outsiders",
            f"transfer is {value(TRANSFER)} nats. That says nothing of the mechanism behind it.",
        ),
        _Wording(
            (DIRECT_CONTRAST, "correct", "net_pmi"),
            "One update does teach the premise itself.",
            "One update lowers the premise itself, so read the other results with care.",
            "one update teaches even the premise itself, so a null result means little",
            f"a super-statement's own net PMI is {value(DIRECT_CONTRAST)} nats. Its raw PMI, which includes "
            f"what the update does without any premise, is {value(DIRECT_CONTRAST, measure='pmi')}.",
        ),
        _Wording(
            (PRIMARY_CONTRAST, "gap", "prior_logp"),
            "Before any intervention, the model prefers a member's true property to the control.",
            "Before any intervention, the model prefers the control to a member's true property.",
            "the model prefers a member's true property to the control before any intervention",
            "the sub-statement's gap in prior log-probability is "
            f"{value(PRIMARY_CONTRAST, 'gap', 'prior_logp')} nats. "
            "Controls are not matched for frequency, which is part of this gap.",
        ),
        _Wording(
            (PRIMARY_CONTRAST, "gap", "net_mrr_change"),
            "In rank, the correct object gains on the control.",
            "In rank, the control gains on the correct object.",
            "the correct object gains on the control in rank",
            f"the super-to-sub gap in net MRR change is {value(PRIMARY_CONTRAST, 'gap', 'net_mrr_change')}.",
        ),
    ]
