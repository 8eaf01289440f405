"""The benchmarks by name, and their results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from statistics import median
from typing import Any

from benchmarks import batches, finetuning, interventions, pretraining
from benchmarks.bench import Bench, Round, Side
from benchmarks.interventions import Design
from benchmarks.turns import Timings, take_turns

OURS = "dsprobe"


@dataclass(frozen=True, eq=False)
class Contest:
    sides: Mapping[str, Side]  # dsprobe, then its baselines
    options: Mapping[str, Any] = field(default_factory=dict)  # of the bench
    rounds: int = 5


@dataclass(frozen=True)
class Benchmark:
    contest: Contest
    seconds: Callable[[Round], float] = itemgetter("seconds")
    is_projection: bool = False


_PRETRAINING: dict[str, Side] = {
    OURS: pretraining.ours,
    "stock BertForPreTraining": pretraining.stock,
    "stock, head on targets": partial(pretraining.stock, head_on_targets=True),
}
_RELOADING, _SMALL_RUN = "reload and whole batch", Design(trials=6, backgrounds=2)
_INTERVENING = Contest({OURS: interventions.ours, _RELOADING: interventions.stock}, rounds=2)
_WHOLE_RUN: dict[str, Side] = {
    OURS: partial(interventions.ours, whole=_SMALL_RUN),
    _RELOADING: partial(interventions.stock, whole=_SMALL_RUN),
}

BENCHMARKS = {
    "pretrain-mini": Benchmark(Contest(_PRETRAINING, {"size": "mini", "rows": 32})),
    "pretrain-base": Benchmark(Contest(_PRETRAINING, {"rows": 8})),
    "pretrain-paper": Benchmark(Contest(_PRETRAINING, {"rows": 256})),
    "intervene-paper": Benchmark(_INTERVENING, Design(178, 178).project, is_projection=True),
    "intervene-shared": Benchmark(_INTERVENING, Design(178, 5).project, is_projection=True),
    "intervene-check": Benchmark(Contest(_WHOLE_RUN, {"size": "tiny"}, rounds=1), itemgetter("whole")),
    "finetune": Benchmark(Contest({OURS: finetuning.ours, "Trainer": finetuning.trainer}, rounds=3)),
    "batches": Benchmark(
        Contest({OURS: batches.ours, "whole-word collator": batches.collator}, {"rows": 256})
    ),
}


def run_benchmarks(names: Sequence[str], bench: Bench, rounds: int | None) -> Iterator[dict[str, Any]]:
    taken: dict[Contest, dict[str, Timings]] = {}
    for name in names:
        benchmark, contest = BENCHMARKS[name], BENCHMARKS[name].contest
        if contest not in taken:
            taken[contest] = take_turns(
                contest.sides, replace(bench, **contest.options), rounds or contest.rounds
            )
        timings = taken[contest]
        sides = [{"name": side, **_summary(benchmark, timings[side], timings[OURS])} for side in timings]
        headline = {key: sides[1][key] for key in ("ratio", "lowest_ratio", "highest_ratio")}
        yield {"benchmark": name, **headline, "projection": benchmark.is_projection, "sides": sides}


def _summary(benchmark: Benchmark, timings: Timings, ours: Timings) -> dict[str, Any]:
    seconds = list(map(benchmark.seconds, timings.rounds))
    ratios = [theirs / benchmark.seconds(own) for theirs, own in zip(seconds, ours.rounds, strict=True)]
    parts = {part: median(each[part] for each in timings.rounds) for part in timings.rounds[0]}
    if "whole" in parts:
        parts["projected"] = _SMALL_RUN.project(parts)
    spread = {"ratio": median(ratios), "lowest_ratio": min(ratios), "highest_ratio": max(ratios)}
    return parts | spread | {"seconds": median(seconds), "peak_bytes": timings.peak_bytes}
