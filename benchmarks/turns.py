"""Sides take turns, each in its own process, so that they share the machine's moods but not their memory."""

import multiprocessing
import os
import resource
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch

from benchmarks.bench import Bench, Round, Side
from dsprobe.runtime.devices import keeping_freed_memory, uses_gpu
from dsprobe.runtime.errors import UserError


@dataclass(frozen=True)
class Timings:
    rounds: list[Round]
    peak_bytes: int  # on the GPU if there is one


def take_turns(sides: Mapping[str, Side], bench: Bench, rounds: int) -> dict[str, Timings]:
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    for name, side in sides.items():
        pipes[name], far_end = context.Pipe()
        processes.append(context.Process(target=_serve, args=(side, bench, far_end), daemon=True))
        processes[-1].start()
        far_end.close()

    def ask(name: str, for_a_round: bool) -> Round:
        pipes[name].send(for_a_round)
        return pipes[name].recv()

    try:
        for pipe in pipes.values():
            pipe.recv()  # It is ready.
        taken = [{name: ask(name, True) for name in sides} for _ in range(rounds)]
        return {
            name: Timings([each[name] for each in taken], int(ask(name, False)["peak"])) for name in sides
        }
    except (EOFError, ConnectionError):
        raise UserError("A side of the benchmark died. If it shows no error above, memory ran out.") from None
    finally:
        for process in processes:
            process.kill()
            process.join()


def _serve(side: Side, bench: Bench, pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is for the results alone.
    # Baselines get dsprobe's allocator settings too, or page faults would flatter it.
    with keeping_freed_memory(), side(bench) as take_round:
        pipe.send(None)
        while pipe.recv():
            pipe.send(take_round())
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        pipe.send({"peak": torch.cuda.max_memory_allocated() if uses_gpu() else resident})
