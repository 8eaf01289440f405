"""Process groups that leave nothing behind, so that one stage of a study cannot inherit another's."""

import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import torch
from torch import Tensor
from torch import distributed as dist

from dsprobe.machine import usable_cores, uses_gpu

# Rank 0 may tokenize all of Wikipedia, or another rank probe for days, while the rest wait.
_PATIENCE = timedelta(days=20)


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that a launcher started."""

    rank: int = 0
    count: int = 1
    store: dist.Store | None = None  # where several meet

    @classmethod
    def launched(cls) -> Self:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(usable_cores() // int(os.environ.get("LOCAL_SIZE", 1)), 1))
        store, rank, count = next(dist.rendezvous("env://"))
        return cls(rank, count, store)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def first_does(self, work: Callable[[], None]) -> None:
        """Rank 0 works while the others wait. If it fails they leave without a word, so it is said once."""
        outcome = "failed"
        try:
            if self.is_first:
                work()
                outcome = "done"
        finally:
            if self.store:
                if self.is_first:
                    self.store.set("outcome", outcome)
                self.store.wait(["outcome"], _PATIENCE)
                outcome = self.store.get("outcome").decode()
                self.first_awaits_all("informed")
        if outcome == "failed":
            sys.exit(0)  # A failing exit would have the launcher kill rank 0, perhaps before it has said why.

    def first_awaits_all(self, milestone: str) -> None:
        if self.store:
            self.store.set(f"{milestone}/{self.rank}", "")
            if self.is_first:
                self.store.wait([f"{milestone}/{rank}" for rank in range(self.count)], _PATIENCE)

    def process_group(self) -> AbstractContextManager[None]:
        return _process_group(self, dist.PrefixStore("group", self.store)) if self.store else lone_rank()

    def sum(self, values: Tensor) -> Tensor:
        """A collective, inside `process_group`."""
        if self.count > 1:
            dist.all_reduce(values)
        return values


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
def _process_group(ranks: Ranks, store: dist.Store) -> Iterator[None]:
    if uses_gpu():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if uses_gpu() else "gloo"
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
