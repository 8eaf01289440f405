"""What the transfer experiment needs of an item: an outsider, and an object that is new to both."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dsprobe.facts.cloze import ClozeEncoder
from dsprobe.facts.items import IS_A, Item
from dsprobe.facts.knowledge import Knowledge
from dsprobe.runtime.seeds import generator
from dsprobe.settings.recipe import FactSettings


def with_outsiders(
    items: Sequence[Item], knowledge: Knowledge, encoder: ClozeEncoder, settings: FactSettings
) -> list[Item]:
    """The same items, with `outsider`, `other_category` and `novel` wherever they can be had.

    The least used partner and object come first, so outsiders are as common words as members are.
    """
    random = generator("transfer", settings.seed)
    order = random.permutation(len(items)).tolist()
    objects: dict[str, set[str]] = defaultdict(set)
    for item in items:
        objects[item.relation] |= {item.object, item.control}
    paired = list(items)
    partner_uses, novel_uses, class_sizes = Counter[int](), Counter[str](), Counter[str]()

    for number in order:
        item = items[number]
        # Transfer trials are always spread, which a large class would leave nearly empty.
        if class_sizes[item.category] == settings.per_class:
            continue
        # Sorting is stable, so the shuffle breaks the ties.
        novels = random.permutation(sorted(objects[item.relation])).tolist()
        novels.sort(key=lambda word: novel_uses[word])
        novels = [word for word in novels if not knowledge.holds(item, item.relation, word)]
        partners = random.permutation(len(items)).tolist()
        partners.sort(key=lambda partner: partner_uses[partner])
        if not novels:
            continue
        for partner in partners:
            other = items[partner]
            if not _are_unrelated(item, other, knowledge):
                continue
            novel = next((word for word in novels if _is_novel(word, item, other, knowledge, encoder)), "")
            if novel:
                paired[number] = replace(
                    item, outsider=other.member, other_category=other.category, novel=novel
                )
                partner_uses[partner] += 1
                novel_uses[novel] += 1
                class_sizes[item.category] += 1
                break
    return paired


def _are_unrelated(item: Item, other: Item, knowledge: Knowledge) -> bool:
    """Neither falls under the other's member or class, and their classes are not siblings."""

    def is_related(one: Item, another: Item) -> bool:
        siblings = {word for word, _ in knowledge.siblings(one.member, one.category)}
        is_above = any(knowledge.holds(one, IS_A, word) for word in (another.member, another.category))
        return is_above or another.category in siblings

    return not (is_related(item, other) or is_related(other, item))


def _is_novel(word: str, item: Item, other: Item, knowledge: Knowledge, encoder: ClozeEncoder) -> bool:
    """Is the word new to `other` too, and scorable after all four subjects?"""
    subjects = (item.member, item.category, other.member, other.category)
    is_scorable = all(encoder.pieces(subject, item.wording, word) for subject in subjects)
    return not knowledge.holds(other, item.relation, word) and is_scorable
