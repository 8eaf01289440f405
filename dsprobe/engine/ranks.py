"""Process groups that leave nothing behind, so that one stage of a study cannot inherit another's."""

import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor
from torch import distributed as dist

from dsprobe.machine import usable_cores

# Rank 0 may tokenize all of Wikipedia while the others wait.
_PREPARATION_TIMEOUT = timedelta(days=2)


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that a launcher started."""

    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def first_does(self, work: Callable[[], None]) -> None:
        """Rank 0 works while the others wait. If it fails they leave without a word, so it is said once."""
        if self.count == 1:
            return work()
        patient_group = dist.new_group(backend="gloo", timeout=_PREPARATION_TIMEOUT)
        succeeded = torch.zeros(1)
        try:
            if self.is_first:
                work()
                succeeded += 1
        finally:
            dist.broadcast(succeeded, src=0, group=patient_group)
        if not succeeded:
            # A failing exit would have the launcher kill rank 0, perhaps before it has said why.
            sys.exit(0)
        return None

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values


@contextmanager
def launched_ranks() -> Iterator[Ranks]:
    """Join the launcher's processes, or stand alone if there is no launcher."""
    ranks = Ranks(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))
    if ranks.count == 1:
        with lone_rank():
            yield Ranks()
        return
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(usable_cores() // int(os.environ.get("LOCAL_SIZE", 1)), 1))
    with _process_group(ranks, store=None):
        yield ranks


@contextmanager
def lone_rank() -> Iterator[None]:
    """A world of one, whatever launched this process. It meets in memory, so two runs never want one port."""
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    variables = {"LOCAL_RANK": os.environ.get("LOCAL_RANK", "0")}
    if loopback:
        variables["GLOO_SOCKET_IFNAME"] = loopback
    with _environment(variables), _process_group(Ranks(), dist.HashStore()):
        yield


@contextmanager
def _process_group(ranks: Ranks, store: dist.Store | None) -> Iterator[None]:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.count)
    try:
        yield
    finally:
        # DeepSpeed keeps handles to the group, but only if an engine was started.
        deepspeed = sys.modules.get("deepspeed")
        if deepspeed and deepspeed.comm.comm.cdb:
            deepspeed.comm.destroy_process_group()
            deepspeed.comm.comm.cdb = None
        else:
            dist.destroy_process_group()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
