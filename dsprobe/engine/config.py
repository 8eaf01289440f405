"""The DeepSpeed JSON: checking it, and filling its "auto" values from the recipe.

DeepSpeed ignores a misspelt key and has defaults that are wrong for BERT, so nothing is left to either.
"""

import copy
import importlib.util
import json
from pathlib import Path
from typing import Any

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
)

from dsprobe.inputs.text import read_text
from dsprobe.runtime.console import say
from dsprobe.runtime.errors import UserError, suggest
from dsprobe.settings.dotted import flatten, set_dotted
from dsprobe.settings.overrides import override
from dsprobe.settings.recipe import Recipe, TrainingSettings

Config = dict[str, Any]

AUTO = "auto"
MICRO_BATCH = "train_micro_batch_size_per_gpu"
ACCUMULATION = "gradient_accumulation_steps"

# Keys that the recipe's training section decides, unless the JSON gives a value.
_FROM_RECIPE = {
    "train_batch_size": "batch_size",
    "gradient_clipping": "clipping",
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.betas": "betas",
    "optimizer.params.eps": "eps",
    "optimizer.params.weight_decay": "weight_decay",
    "scheduler.params.warmup_max_lr": "learning_rate",
    "scheduler.params.warmup_num_steps": "warmup_steps",
    "scheduler.params.total_num_steps": "steps",
}
# Keys with a few values that are known to work. The first is the default.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "optimizer.type": ("Adam", "AdamW"),
    "optimizer.params.adam_w_mode": (True,),
    "optimizer.params.torch_adam": (False, True),
    "scheduler.type": ("WarmupDecayLR",),
    "scheduler.params.warmup_type": ("linear", "log"),
    "scheduler.params.warmup_min_lr": (0,),
    "zero_optimization.stage": (1, 2),
    "fp16.enabled": (False, True),
    "bf16.enabled": (False, True),
}
# Keys that go to DeepSpeed as written, with their types.
_AS_WRITTEN: dict[str, Any] = {
    MICRO_BATCH: PositiveInt,
    ACCUMULATION: PositiveInt,
    "steps_per_print": PositiveInt,
    "wall_clock_breakdown": bool,
    "fp16.loss_scale": NonNegativeFloat,
    "fp16.initial_scale_power": NonNegativeInt,
    "fp16.loss_scale_window": PositiveInt,
    "fp16.hysteresis": PositiveInt,
    "fp16.consecutive_hysteresis": bool,
    "fp16.min_loss_scale": PositiveInt,
    "zero_optimization.reduce_bucket_size": PositiveFloat,
    "zero_optimization.allgather_bucket_size": PositiveFloat,
    "zero_optimization.allgather_partitions": bool,
    "zero_optimization.contiguous_gradients": bool,
    "zero_optimization.overlap_comm": bool,
    "zero_optimization.reduce_scatter": bool,
    **dict.fromkeys(["tensorboard.enabled", "csv_monitor.enabled", "wandb.enabled"], bool),
    **dict.fromkeys(["tensorboard.output_path", "csv_monitor.output_path", "wandb.project"], str),
    **dict.fromkeys(["tensorboard.job_name", "csv_monitor.job_name", "wandb.group", "wandb.team"], str),
}


def default_config_path() -> Path:
    """A wheel carries `ds_configs` inside the package; a checkout has it beside it."""
    package = Path(__file__).parents[1]
    in_wheel = package / "ds_configs" / "base.json"
    return in_wheel if in_wheel.is_file() else package.parent / "ds_configs" / "base.json"


def read_config(path: Path) -> Config:
    """The JSON as written, "auto" included, once every key and value has been checked."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> Config:
        keys = [key for key, _ in pairs]
        for key in keys:
            if keys.count(key) > 1:
                raise UserError(f"{path}: {key} is set twice. Keep one.")
            if "." in key:
                raise UserError(f"{path}: {key} is not a DeepSpeed key. Write it as nested objects.")
        return dict(pairs)

    try:
        config = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, is not valid JSON: {error.msg}. Mend it there."
        ) from None
    except (RecursionError, ValueError):
        config = None
    if not isinstance(config, dict):
        raise UserError(f"{path} is not a JSON object. Start from a copy of ds_configs/base.json.")
    written = _explicit_values(config)
    for key, value in flatten(config).items():
        _check(path, key, value)
    for monitor in ("tensorboard", "wandb"):
        if written.get(f"{monitor}.enabled") and not importlib.util.find_spec(monitor):
            raise UserError(f"{path} enables {monitor}, which is not installed. Run `pip install {monitor}`.")
    if written.get("fp16.enabled") and written.get("bf16.enabled"):
        raise UserError(f"{path} enables both fp16 and bf16. Keep one.")
    return config


def _check(path: Path, key: str, value: Any) -> None:
    known = [*_FROM_RECIPE, *_CHOICES, *_AS_WRITTEN]
    if value == {} and any(each.startswith(f"{key}.") for each in known):
        return
    if key not in known:
        raise UserError(
            f"{path}: {key} is misspelt, or a setting that dsprobe does not support. {suggest(key, known)}"
        )
    if value == AUTO:
        return
    if key in _CHOICES and value not in _CHOICES[key]:
        choices = " or ".join(map(json.dumps, _CHOICES[key]))
        raise UserError(f"{path}: {key} cannot be {json.dumps(value)}. dsprobe supports {choices}.")
    try:
        TypeAdapter(_AS_WRITTEN.get(key, Any)).validate_python(value, strict=True)
    except ValidationError as error:
        raise UserError(f"{path}: {key} cannot be {json.dumps(value)}. {error.errors()[0]['msg']}.") from None


def _explicit_values(config: Config) -> dict[str, Any]:
    """By dotted name, the values that the JSON does not leave to the recipe."""
    return {key: value for key, value in flatten(config).items() if value not in (AUTO, {})}


def with_written_values(recipe: Recipe, config: Config, ranks: int) -> Recipe:
    """The recipe with the values that the JSON spells out, which win, so that it says what really runs."""
    written = _explicit_values(config)
    if MICRO_BATCH in written and ACCUMULATION in written:
        written.setdefault("train_batch_size", written[MICRO_BATCH] * written[ACCUMULATION] * ranks)
    changes: dict[str, Any] = {}
    for key, name in _FROM_RECIPE.items():
        if key not in written:
            continue
        first_value = changes.setdefault(f"training.{name}", written[key])
        if first_value != written[key]:
            raise UserError(f'The DeepSpeed JSON gives two values for {name}. Set {key} to "auto".')
    merged = override(recipe, changes, "The DeepSpeed JSON")
    for name in dict.fromkeys(_FROM_RECIPE.values()):
        old, new = getattr(recipe.training, name), getattr(merged.training, name)
        if old != new:
            say(f"The DeepSpeed JSON sets training.{name} to {new}, in place of {old}.")
    return merged


def resolve(config: Config, training: TrainingSettings, ranks: int) -> Config:
    """The configuration for DeepSpeed, with no "auto" left. `training` is from `with_written_values`."""
    written = _explicit_values(config)
    micro_batch, accumulation = _split_batch(written, training, ranks)
    defaults = {key: choices[0] for key, choices in _CHOICES.items()}
    settings = training.model_dump(mode="json")
    from_recipe = {key: settings[name] for key, name in _FROM_RECIPE.items()}
    values = defaults | written | from_recipe | {MICRO_BATCH: micro_batch, ACCUMULATION: accumulation}
    resolved: Config = {}
    for key, value in values.items():
        set_dotted(resolved, key, value)
    return resolved


def _split_batch(written: dict[str, Any], training: TrainingSettings, ranks: int) -> tuple[int, int]:
    """(rows in a micro-batch, micro-batches in a step) for each rank, which make up the batch exactly."""
    rows, left_over = divmod(training.batch_size, ranks)
    if MICRO_BATCH in written:
        micro_batch = written[MICRO_BATCH]
    elif ACCUMULATION in written:
        micro_batch = max(rows // written[ACCUMULATION], 1)
    else:
        micro_batch = max(size for size in range(1, training.micro_batch_size + 1) if rows % size == 0)
    accumulation = written.get(ACCUMULATION, rows // micro_batch)
    if left_over or micro_batch * accumulation != rows:
        raise UserError(
            f"A batch of {training.batch_size} rows does not divide into {ranks} rank(s) times "
            f"{accumulation} micro-batch(es) of {micro_batch}. Change training.batch_size or the number "
            f'of ranks, and leave {MICRO_BATCH} and {ACCUMULATION} on "auto".'
        )
    return micro_batch, accumulation


def with_torch_adam(resolved: Config) -> Config:
    """A copy that uses torch's fused Adam, which needs no compiler, in place of DeepSpeed's FusedAdam."""
    changed = copy.deepcopy(resolved)
    changed["optimizer"]["params"] |= {"torch_adam": True, "fused": True}
    return changed


def probing_config(training: TrainingSettings, learning_rate: float) -> Config:
    """The run's own Adam and clipping at a constant rate: fp32, no scheduler, one rank, no accumulation.

    It uses torch's Adam, which repeats exactly; DeepSpeed's keeps hidden state on a CPU.
    """
    constant = training.model_copy(update={"batch_size": 1, "learning_rate": learning_rate})
    config = resolve({}, constant, ranks=1)
    del config["scheduler"]
    return with_torch_adam(config)
