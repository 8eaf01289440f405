"""Questions about the generated world. Those for scoring ask of the same facts, with other wrong answers."""

from collections.abc import Iterator

from dsprobe.facts.items import IS_A, Item
from dsprobe.facts.wording import sentence
from dsprobe.facts.worlds.demo import demo_world
from dsprobe.finetune.examples import Example
from dsprobe.runtime.seeds import generator

_TRAINING_DRAWS = 3


def multiple_choice(part: str) -> list[Example]:
    examples = []
    for fact, others in _facts_with_others(part):
        endings = sorted(f"{each.object}." for each in (fact, *others))
        context, answer = sentence(fact.member, IS_A, fact.category), endings.index(f"{fact.object}.")
        examples.append(
            Example("", fact.category, context, f"It {fact.relation}", tuple(endings), 4, (answer,))
        )
    return examples


def true_or_false(part: str) -> list[Example]:
    examples = []
    for number, (fact, (other, *_)) in enumerate(_facts_with_others(part)):
        rules = sorted(sentence(each.category, each.relation, each.object) for each in (fact, other))
        contexts = {
            "explicit": [sentence(fact.member, IS_A, fact.category), *rules],
            "implicit": rules,
            "statement-only": [],
        }
        context = " ".join(contexts[["explicit", "implicit"][number % 2] if part == "train" else part])
        for answer, ending in enumerate([other.object, fact.object]):
            phrase = sentence(fact.member, fact.relation, ending)
            examples.append(Example("", fact.member, context, "", (phrase,), 2, (answer,)))
    return examples


def _facts_with_others(part: str) -> Iterator[tuple[Item, list[Item]]]:
    """Each with three facts of other classes under the same relation."""
    facts = demo_world().facts.facts
    last_members = {fact.category: fact.member for fact in facts}
    scored = [fact for fact in facts if fact.member == last_members[fact.category]]
    asked = facts * _TRAINING_DRAWS if part == "train" else scored
    random = generator("questions", "train" if part == "train" else "scored")
    for fact in asked:
        others = [each for each in scored if each.relation == fact.relation and each.object != fact.object]
        yield fact, [others[index] for index in random.choice(len(others), 3, replace=False)]
