"""The keys of a DeepSpeed JSON that dsprobe knows, by their dotted names."""

from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

AUTO = "auto"
MICRO_BATCH = "train_micro_batch_size_per_gpu"
ACCUMULATION = "gradient_accumulation_steps"

# Keys that the recipe's training section decides, unless the JSON gives a value.
FROM_RECIPE = {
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
CHOICES: dict[str, tuple[Any, ...]] = {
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
AS_WRITTEN: dict[str, Any] = {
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
COUNTS = (PositiveInt, NonNegativeInt)
SUPPORTED = (*FROM_RECIPE, *CHOICES, *AS_WRITTEN)

# The rest are common in other projects' files. They are accepted where they change nothing, and then dropped.

# Keys that change nothing at this value, which is DeepSpeed's default.
HARMLESS_AT: dict[str, Any] = {
    "prescale_gradients": False,
    "gradient_predivide_factor": 1,
    "sparse_gradients": False,
    "disable_allgather": False,
    "dump_state": False,
    "memory_breakdown": False,
    "communication_data_type": None,
    "data_types.grad_accum_dtype": None,
    "optimizer.legacy_fusion": False,
    "optimizer.params.bias_correction": True,
    "optimizer.params.amsgrad": False,
    "scheduler.params.last_batch_iteration": -1,
    "fp16.fp16_master_weights_and_grads": False,
    "zero_optimization.cpu_offload": False,
    "zero_optimization.ignore_unused_parameters": True,
    "zero_optimization.legacy_stage1": False,
    "zero_optimization.zero_hpz_partition_size": 1,
    "zero_optimization.zero_quantized_weights": False,
    "zero_optimization.zero_quantized_gradients": False,
}
# Sections that change nothing while this key of theirs has this value, or is left out.
SWITCHED_OFF_BY: dict[str, tuple[str, Any]] = {
    "zero_optimization.offload_optimizer": ("device", "none"),
    **dict.fromkeys(
        ["amp", "autotuning", "bfloat16", "comet", "comms_logger", "curriculum_learning", "elasticity"],
        ("enabled", False),
    ),
    **dict.fromkeys(["flops_profiler", "hybrid_engine", "torch_autocast"], ("enabled", False)),
}
# Keys and sections that change nothing at any value. A * stands for any ending.
HARMLESS = (
    # Only ZeRO stage 3 reads these.
    "zero_optimization.stage3_*",
    "zero_optimization.sub_group_size",
    "zero_optimization.memory_efficient_linear",
    "zero_optimization.offload_param",
    "zero_optimization.cpu_offload_param*",
    # These only tune offloading, or allow other optimizers.
    "zero_optimization.cpu_offload_use_pin_memory",
    "zero_optimization.round_robin_gradients",
    "zero_force_ds_cpu_optimizer",
    "zero_allow_untested_optimizer",
    # dsprobe does not use DeepSpeed's checkpoints, data loader, activation checkpointing or casts of inputs.
    "checkpoint",
    "zero_optimization.elastic_checkpoint",
    "zero_optimization.load_from_fp32_weights",
    "dataloader_drop_last",
    "activation_checkpointing",
    "fp16.auto_cast",
    # JSON has no comments, so people write them as keys.
    "*comment",
    "_comment*",
    "//*",
)
