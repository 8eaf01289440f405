"""From a source of facts to the items of an experiment, with a count for every step."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from dsprobe.errors import UserError
from dsprobe.facts import leap_of_thought, world
from dsprobe.facts.cloze import mask_object
from dsprobe.facts.controls import Knowledge, draw_controls
from dsprobe.facts.items import IS_A, OPPOSITE_OF, Fact, FactSet, Item, Tally
from dsprobe.facts.wording import opening_for
from dsprobe.recipe import GENERATED_WORLD, LEAP_OF_THOUGHT, FactSettings
from dsprobe.seeds import generator


@dataclass(frozen=True)
class Selection:
    items: list[Item]
    tally: Tally


def select_items(settings: FactSettings, tokenizer: PreTrainedTokenizerBase) -> Selection:
    tally = Tally()
    source = _read(settings.source, tally)

    @cache
    def fits(subject: str, relation: str, ending: str, candidate: str) -> bool:
        opening = opening_for(subject, relation, ending, settings.rules)
        same_article = opening == opening_for(subject, relation, candidate, settings.rules)
        return same_article and mask_object(tokenizer, opening, candidate) is not None

    def is_known(fact: Fact) -> bool:
        pieces = tokenizer.encode(f"{fact.member} {fact.relation}", split_special_tokens=True)
        return tokenizer.unk_token_id not in pieces

    facts = source.facts
    facts = tally.keep(
        "with a one-piece object", facts, lambda f: fits(f.category, f.relation, f.object, f.object)
    )
    facts = tally.keep(
        "with a one-piece class", facts, lambda f: fits(f.member, IS_A, f.category, f.category)
    )
    facts = tally.keep("with no unknown word", facts, is_known)
    facts = tally.note("distinct", sorted(set(facts)))
    if settings.rules == "strict":
        facts = tally.keep("neither is-a nor antonym", facts, lambda f: f.relation not in (IS_A, OPPOSITE_OF))
    _require_some(len(facts), settings, tally)

    knowledge = Knowledge(source)
    drawn = (draw_controls(fact, knowledge, fits, settings.seed) for fact in facts)
    items = tally.note("with controls", [item for item in drawn if item])
    _require_some(len(items), settings, tally)

    items = [items[index] for index in generator("sample", settings.seed).permutation(len(items))]
    if settings.rules == "strict":
        items = tally.note("within the caps on a class and an object", _cap(items, settings))
    return Selection(tally.note("sampled", sorted(items[: settings.sample])), tally)


def _read(source: str, tally: Tally) -> FactSet:
    if source == GENERATED_WORLD:
        generated = world.facts()
        tally.note("facts", generated.facts)
        return generated
    path = leap_of_thought.download() if source == LEAP_OF_THOUGHT else Path(source).expanduser()
    return leap_of_thought.read(path, tally)


def _cap(items: list[Item], settings: FactSettings) -> list[Item]:
    """A spread trial holds one item of a class or object, so a large one would leave trials nearly empty."""
    kept = []
    classes, objects = Counter[str](), Counter[str]()
    for item in items:
        if classes[item.category] < settings.per_class and objects[item.object] < settings.per_object:
            kept.append(item)
            classes[item.category] += 1
            objects[item.object] += 1
    return kept


def _require_some(count: int, settings: FactSettings, tally: Tally) -> None:
    if not count:
        raise UserError(
            f"There are no usable facts in {settings.source} ({tally}). "
            "Give other facts with --facts, or use a tokenizer that has their objects as whole words."
        )
