"""The benchmarks by name, and their results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from operator import itemgetter
from statistics import median
from typing import Any

from benchmarks import batches, finetuning, interventions, pretraining, trajectories
from benchmarks.bench import Bench, Round, Side
from benchmarks.interventions import Design
from benchmarks.release import first_release
from benchmarks.turns import Timings, take_turns
from dsprobe.runtime.errors import UserError

OURS = "dsprobe"


@dataclass(frozen=True, eq=False)
class Contest:
    sides: Mapping[str, Side]  # dsprobe, then its baselines
    options: Mapping[str, Any] = field(default_factory=dict)  # of the bench
    rounds: int = 5


@dataclass(frozen=True)
class Benchmark:
    contests: Sequence[Contest]  # One after another, where all the sides would not fit in memory at once.
    seconds: Callable[[Round], float] = itemgetter("seconds")
    is_projection: bool = False


def _pretraining(**options: Any) -> Benchmark:
    eager: dict[str, Side] = {
        OURS: pretraining.ours,
        "stock BertForPreTraining": pretraining.stock,
        "stock, head on targets": partial(pretraining.stock, head_on_targets=True),
    }
    compiled: dict[str, Side] = {
        OURS: pretraining.ours,
        "stock, compiled": partial(pretraining.stock, is_compiled=True),
        "dsprobe, compiled": partial(pretraining.ours, is_compiled=True),
    }
    return Benchmark([Contest(eager, options), Contest(compiled, options)])


RELEASE, _RELOADING = "the first release", "reload and whole batch"
_SMALL_RUN = Design(trials=6, backgrounds=2)
_INTERVENING = Contest(
    {OURS: interventions.ours, _RELOADING: interventions.stock, RELEASE: first_release},
    {"rows": 256},
    rounds=2,
)
_ONE_TRIAL = Contest({OURS: interventions.ours, RELEASE: first_release}, {"rows": 36}, rounds=3)
_WHOLE_RUN: dict[str, Side] = {
    OURS: partial(interventions.ours, whole=_SMALL_RUN),
    _RELOADING: partial(interventions.stock, whole=_SMALL_RUN),
}
_IN_BF16: dict[str, Side] = {
    OURS: partial(pretraining.ours, config="bf16.json"),
    "dsprobe, as usual": pretraining.ours,
}
_CAUSAL: dict[str, Side] = {OURS: pretraining.ours, "stock GPT2LMHeadModel": pretraining.stock}
_FOLLOWING: dict[str, Side] = {OURS: trajectories.ours, _RELOADING: trajectories.stock}

BENCHMARKS = {
    "pretrain-mini": _pretraining(size="mini", rows=32),
    "pretrain-base": _pretraining(rows=8),
    "pretrain-paper": _pretraining(rows=256),
    "pretrain-bf16": Benchmark([Contest(_IN_BF16, {"rows": 8})]),
    "pretrain-causal": Benchmark([Contest(_CAUSAL, {"size": "mini", "rows": 8, "is_causal": True})]),
    "intervene-trial": Benchmark([_ONE_TRIAL], itemgetter("trial")),
    "intervene-paper": Benchmark([_INTERVENING], Design(178, 178).project, is_projection=True),
    "intervene-shared": Benchmark([_INTERVENING], Design(178, 5).project, is_projection=True),
    "intervene-check": Benchmark(
        [Contest(_WHOLE_RUN, {"size": "tiny", "rows": 256}, rounds=1)], itemgetter("whole")
    ),
    "trajectory": Benchmark([Contest(_FOLLOWING, {"size": "mini", "rows": 32}, rounds=3)]),
    "finetune": Benchmark([Contest({OURS: finetuning.ours, "Trainer": finetuning.trainer}, rounds=3)]),
    "batches": Benchmark(
        [Contest({OURS: batches.ours, "whole-word collator": batches.collator}, {"rows": 256})]
    ),
}


def run_benchmarks(names: Sequence[str], bench: Bench, rounds: int | None) -> Iterator[dict[str, Any]]:
    """The side of the first release is left out unless there is a checkout of it."""
    if "intervene-trial" in names and not bench.release:
        raise UserError("intervene-trial is against the first release. Give a checkout of it with --release.")

    @cache
    def timings_of(contest: Contest) -> dict[str, Timings]:
        sides = {name: side for name, side in contest.sides.items() if name != RELEASE or bench.release}
        return take_turns(sides, replace(bench, **contest.options), rounds or contest.rounds)

    for name in names:
        benchmark = BENCHMARKS[name]
        sides: list[dict[str, Any]] = []
        for timings in map(timings_of, benchmark.contests):
            new = [side for side in timings if side != OURS or not sides]
            sides += [{"name": side, **_summary(benchmark, timings[side], timings[OURS])} for side in new]
        headline = {key: sides[1][key] for key in ("ratio", "lowest_ratio", "highest_ratio")}
        yield {"benchmark": name, **headline, "projection": benchmark.is_projection, "sides": sides}


def _summary(benchmark: Benchmark, timings: Timings, ours: Timings) -> dict[str, Any]:
    seconds = list(map(benchmark.seconds, timings.rounds))
    ratios = [theirs / benchmark.seconds(own) for theirs, own in zip(seconds, ours.rounds, strict=True)]
    parts = {part: median(each[part] for each in timings.rounds) for part in timings.rounds[0]}
    if "whole" in parts:
        parts["projected"] = _SMALL_RUN.project(parts)
    spread = {"ratio": median(ratios), "lowest_ratio": min(ratios), "highest_ratio": max(ratios)}
    peak = timings.rounds[-1].get("peak_bytes", timings.peak_bytes)  # A side may work in a further process.
    return parts | spread | {"seconds": median(seconds), "peak_bytes": peak}
