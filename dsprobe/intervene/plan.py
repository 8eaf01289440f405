"""Which items share a trial, and which background each trial has. The same at every checkpoint."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.store.columns import KINDS, TRANSFER_HYPOTHESES, TRANSFER_PREMISES, VALIDITY_PREMISE
from dsprobe.facts.items import Item
from dsprobe.runtime.seeds import generator
from dsprobe.settings.recipe import Rules, TrialSettings

# Grouping takes time as the square of the slots, so more than this many are grouped a share at a time.
_MOST_SLOTS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Trial:
    """Items that are taught together, once for each arm, among the rows of one background."""

    number: int
    background: int
    items: list[int]  # positions in the experiment's list of items
    arms: list[str]  # the kinds of premise, each taught by its own update

    @property
    def is_transfer(self) -> bool:
        return self.arms == list(TRANSFER_PREMISES)

    @property
    def hypotheses(self) -> Sequence[str]:
        """The kinds of statement that are scored after each arm."""
        if self.is_transfer:
            return TRANSFER_HYPOTHESES
        return [kind for kind in KINDS if kind in self.arms]


@dataclass(frozen=True)
class _Words:
    """The words by which an item keeps others out of its trial, so that premises do not leak.

    No two items in a trial may claim one word, and none may claim the control of another.
    """

    claimed: frozenset[str | int]
    controls: frozenset[str | int]


def plan_trials(items: Sequence[Item], settings: TrialSettings, rules: Rules) -> list[Trial]:
    """Every trial of an experiment, numbered from 0.

    Items with no class statement have trials of their own, without that arm. So has transfer, whose trials
    come last. Both reuse the backgrounds, and change no other result.
    """
    trials: list[Trial] = []

    def add_trials(words: dict[int, _Words], arms: Sequence[str], seed_key: str) -> None:
        if not words:
            return
        for background, numbers in _deal(words, settings, generator(seed_key, settings.seed)):
            trials.append(Trial(len(trials), background, numbers, list(arms)))

    with_class, without_class, paired = {}, {}, {}
    for number, item in enumerate(items):
        if item.has_class_statement:
            with_class[number] = _words(number, item, rules)
        else:
            without_class[number] = _words(number, item, rules)
        if item.novel:
            paired[number] = _transfer_words(item)

    arms = [*KINDS, VALIDITY_PREMISE] if settings.validity else KINDS
    add_trials(with_class, arms, "trials")
    add_trials(without_class, [arm for arm in arms if arm != "class"], "trials")
    add_trials(paired, TRANSFER_PREMISES, "transfer trials")
    return trials


def _deal(
    words: dict[int, _Words], settings: TrialSettings, random: np.random.Generator
) -> list[tuple[int, list[int]]]:
    """Deal items, given as their words by item number, into trials: a list of (background, item numbers).

    Each item has `repeats` slots, which go to as many different backgrounds as there are.
    """
    slots = random.permutation(list(words)).repeat(settings.repeats).tolist()
    if settings.backgrounds is None:
        return list(enumerate(_group(slots, words, settings.premises, random)))
    # An item's repeats are neighbours, so dealing the slots round sends them to different backgrounds.
    return [
        (background, group)
        for background in range(min(settings.backgrounds, len(slots)))
        for group in _group(slots[background :: settings.backgrounds], words, settings.premises, random)
    ]


def _words(number: int, item: Item, rules: Rules) -> _Words:
    if rules == "paper":  # Trials are filled at random, so an item only keeps out its own repeats.
        return _Words(frozenset([number]), frozenset())
    return _Words(
        frozenset([item.member, item.category, item.object]), frozenset([item.sibling, item.control])
    )


def _transfer_words(item: Item) -> _Words:
    claimed = [item.member, item.category, item.outsider, item.other_category, item.novel]
    return _Words(frozenset(claimed), frozenset())


def _group(
    slots: list[int], words: dict[int, _Words], size: int, random: np.random.Generator
) -> list[list[int]]:
    """Split slots (item numbers) into as few groups of at most `size` as a greedy search finds."""
    if len(slots) > _MOST_SLOTS_AT_ONCE:
        shares = np.array_split(slots, math.ceil(len(slots) / _MOST_SLOTS_AT_ONCE))
        return [group for share in shares for group in _group(share.tolist(), words, size, random)]
    demand = Counter(word for item in slots for word in words[item].claimed)
    hardest_first = sorted(slots, key=lambda item: -max(demand[word] for word in words[item].claimed))
    # Every slot that claims a word needs a group of its own.
    count = max(math.ceil(len(slots) / size), *demand.values())
    while True:
        groups = _fill(hardest_first, words, count, size, random)
        if groups is not None:
            return [sorted(group) for group in groups if group]
        count = math.ceil(count * 1.02)


def _fill(
    slots: list[int], words: dict[int, _Words], count: int, size: int, random: np.random.Generator
) -> list[list[int]] | None:
    """Put each slot in a random one of the emptiest of `count` groups that will have it. None if stuck."""
    groups: list[list[int]] = [[] for _ in range(count)]
    sizes = np.zeros(count)
    # By word, the groups in which it is claimed, and those in which it is a control.
    claimed_in: dict[str | int, list[int]] = defaultdict(list)
    control_in: dict[str | int, list[int]] = defaultdict(list)
    for item in slots:
        claimed, controls = words[item].claimed, words[item].controls
        crowding = sizes + random.random(count)  # The fraction breaks ties.
        crowding[[group for word in claimed | controls for group in claimed_in[word]]] = np.inf
        crowding[[group for word in claimed for group in control_in[word]]] = np.inf
        group = int(crowding.argmin())
        if crowding[group] >= size:
            return None
        groups[group].append(item)
        sizes[group] += 1
        for word in claimed:
            claimed_in[word].append(group)
        for word in controls:
            control_in[word].append(group)
    return groups
