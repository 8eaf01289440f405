"""What the benchmarks share: the text, the models and their engine."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import BertConfig, BertForPreTraining

from dsprobe.corpus.corpus import Corpus
from dsprobe.engine.config import Config, default_config_path, read_config, resolve
from dsprobe.engine.hardware import fit_to_machine
from dsprobe.model.architectures import drawing_weights
from dsprobe.objectives.batches import Batch
from dsprobe.objectives.pairs import PAIRS
from dsprobe.objectives.sampling import BatchSampler
from dsprobe.runtime.devices import device, uses_gpu
from dsprobe.settings.recipe import Recipe, TrainingSettings

VOCABULARY = 30_522
SIZES = {"tiny": (2, 64), "mini": (4, 256), "base": (12, 768)}

# Seconds by what was timed, and any other figures of one round.
Round = dict[str, float]
# Sets itself up in its own process, and yields a function that takes one round.
Side = Callable[["Bench"], AbstractContextManager[Callable[[], Round]]]


@dataclass(frozen=True)
class Bench:
    folder: Path  # holds the token store, and whatever a side has to write
    swag: Path | None
    size: str = "base"
    rows: int = 32  # of a step

    def corpus(self) -> Corpus:
        return Corpus.open(self.folder / "tokens", Recipe())

    def sampler(self) -> BatchSampler:
        return BatchSampler(self.corpus(), PAIRS)

    def model(self, kind: Any = BertForPreTraining) -> Any:
        layers, width = SIZES[self.size]
        shape = {"hidden_size": width, "num_attention_heads": width // 64, "intermediate_size": 4 * width}
        with drawing_weights("benchmark"):
            return kind(BertConfig(vocab_size=VOCABULARY, num_hidden_layers=layers, **shape))

    def batches(self) -> Iterator[Batch]:
        sampler = self.sampler()
        return (sampler.training_batch(0, step, self.rows) for step in range(1, 1_000_000))

    def training_config(self) -> Config:
        """ds_configs/base.json as pre-training has it here, from a loss scale at which no step is skipped."""
        training = TrainingSettings(batch_size=self.rows, micro_batch_size=self.rows)
        config = fit_to_machine(resolve(read_config(default_config_path()), training, ranks=1), fallback=True)
        config["fp16"]["initial_scale_power"] = 8
        return config


def stock_inputs(batch: Batch) -> dict[str, Tensor]:
    """Padded to its longest row only."""
    width = batch.lengths.max()
    arrays = {
        "input_ids": batch.tokens[:, :width],
        "token_type_ids": batch.segments[:, :width],
        "attention_mask": batch.is_token[:, :width].astype(int),
        "labels": batch.labels[:, :width],
        "next_sentence_label": batch.swapped,
    }
    return {name: torch.tensor(array).to(device(), non_blocking=True) for name, array in arrays.items()}


def now() -> float:
    if uses_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_each(work: Callable[[], object], times: int = 1) -> float:
    started = now()
    for _ in range(times):
        work()
    return (now() - started) / times
