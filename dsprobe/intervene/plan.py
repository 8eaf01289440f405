"""Which items share a trial, and which background each trial has. The same at every checkpoint."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsprobe.facts.items import Item
from dsprobe.recipe import Rules, TrialSettings
from dsprobe.seeds import generator


@dataclass(frozen=True)
class Trial:
    number: int
    background: int
    items: list[int]


@dataclass(frozen=True)
class _Words:
    """No two items in a trial may claim one word, and none may claim the control of another."""

    claimed: frozenset[str | int]
    controls: frozenset[str | int]


def plan_trials(items: Sequence[Item], settings: TrialSettings, rules: Rules) -> list[Trial]:
    """Put each item in `repeats` trials, on as many different backgrounds as there are."""
    random = generator("trials", settings.seed)
    words = [_words(number, item, rules) for number, item in enumerate(items)]
    slots = random.permutation(len(items)).repeat(settings.repeats).tolist()
    if settings.backgrounds is None:
        groups = _group(slots, words, settings.premises, random)
        return [Trial(number, number, group) for number, group in enumerate(groups)]
    trials: list[Trial] = []
    for background in range(min(settings.backgrounds, len(slots))):
        # An item's repeats are neighbours, so dealing the slots round sends them to different backgrounds.
        for group in _group(slots[background :: settings.backgrounds], words, settings.premises, random):
            trials.append(Trial(len(trials), background, group))
    return trials


def _words(number: int, item: Item, rules: Rules) -> _Words:
    if rules == "paper":
        return _Words(frozenset([number]), frozenset())
    return _Words(
        frozenset([item.member, item.category, item.object]), frozenset([item.sibling, item.control])
    )


def _group(slots: list[int], words: list[_Words], size: int, random: np.random.Generator) -> list[list[int]]:
    """As few groups as the greedy search finds, of even sizes."""
    demand = Counter(word for item in slots for word in words[item].claimed)
    hardest_first = sorted(slots, key=lambda item: -max(demand[word] for word in words[item].claimed))
    count = max(math.ceil(len(slots) / size), *demand.values())
    while (groups := _fill(hardest_first, words, count, size, random)) is None:
        count = math.ceil(count * 1.02)
    return [sorted(group) for group in groups if group]


def _fill(
    slots: list[int], words: list[_Words], count: int, size: int, random: np.random.Generator
) -> list[list[int]] | None:
    """Put each item in a random one of the emptiest groups that will have it, or give up."""
    groups: list[list[int]] = [[] for _ in range(count)]
    sizes = np.zeros(count)
    claimed_in: dict[str | int, list[int]] = defaultdict(list)
    control_in: dict[str | int, list[int]] = defaultdict(list)
    for item in slots:
        claimed, controls = words[item].claimed, words[item].controls
        crowding = sizes + random.random(count)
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
