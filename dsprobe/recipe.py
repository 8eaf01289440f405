"""The settings of a study, typed and frozen. Where a recipe is silent, the numbers are the paper's."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

GENERATED_WORLD = "generated-world"
LEAP_OF_THOUGHT = "leap-of-thought"
CORPUS_TOKENIZER = "from-corpus"

Fraction = Annotated[float, Field(ge=0, lt=1)]
StepRange = tuple[PositiveInt, PositiveInt]
Rules = Literal["paper", "strict"]
_OneOrMany = BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_min_length=1)


class ModelSettings(_Section):
    tokenizer: str = "google-bert/bert-base-uncased"
    layers: PositiveInt = 12
    hidden_size: PositiveInt = 768
    heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    positions: Annotated[int, Field(ge=32)] = 512
    dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.1


class CorpusSettings(_Section):
    sources: Annotated[tuple[str, ...], _OneOrMany] = ()
    text_field: str = "text"
    documents: Literal["blank_lines", "lines", "files"] = "blank_lines"
    hub_documents: PositiveInt | None = None
    sentences: Literal["english", "trained"] = "trained"
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.01


class TrainingSettings(_Section):
    steps: PositiveInt = 1_000_000
    batch_size: PositiveInt = 256
    micro_batch_size: PositiveInt = 32
    length: Annotated[int, Field(ge=5)] = 128
    mask_rate: Annotated[float, Field(gt=0, lt=1)] = 0.15
    learning_rate: PositiveFloat = 1e-4
    # DeepSpeed's schedule treats a shorter warm-up as 2 without a word.
    warmup_steps: Annotated[int, Field(ge=2)] = 10_000
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    eps: PositiveFloat = 1e-6
    weight_decay: NonNegativeFloat = 0.01
    clipping: NonNegativeFloat = 1.0
    checkpoint_every: PositiveInt = 50_000
    checkpoint_at: Annotated[tuple[NonNegativeInt, ...], _OneOrMany] = ()
    log_every: PositiveInt = 100
    held_out_every: PositiveInt = 5000
    held_out_rows: PositiveInt = 2048

    def checkpoint_steps(self) -> list[int]:
        extra = (step for step in self.checkpoint_at if step < self.steps)
        return sorted({*range(0, self.steps, self.checkpoint_every), *extra, self.steps})


class EngineSettings(_Section):
    fallback: bool = True


class FactSettings(_Section):
    source: str = LEAP_OF_THOUGHT
    rules: Rules = "strict"
    sample: PositiveInt | None = 711
    per_class: PositiveInt = 20
    per_object: PositiveInt = 20
    seed: NonNegativeInt = 0


class TrialSettings(_Section):
    premises: PositiveInt = 20
    repeats: PositiveInt = 5
    backgrounds: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    learning_rate: NonNegativeFloat = 1e-4
    seed: NonNegativeInt = 0


class TrendSettings(_Section):
    early: StepRange | None = None
    late: StepRange | None = None


class Recipe(_Section):
    seed: NonNegativeInt = 0
    model: ModelSettings = ModelSettings()
    corpus: CorpusSettings = CorpusSettings()
    training: TrainingSettings = TrainingSettings()
    engine: EngineSettings = EngineSettings()
    facts: FactSettings = FactSettings()
    trials: TrialSettings = TrialSettings()
    trend: TrendSettings = TrendSettings()

    @property
    def trial_batch_size(self) -> int:
        return self.trials.batch_size or self.training.batch_size

    def defining(self) -> dict[str, Any]:
        """What makes a run the run it is. The rest says how it runs, or what is asked of it afterwards."""
        how: dict[str, Any] = {
            "corpus": {"sources"},
            "training": {"micro_batch_size", "log_every", "held_out_every"},
        }
        return self.model_dump(include={"seed", "model", "corpus", "training"}, exclude=how)

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        model, early, late = self.model, self.trend.early, self.trend.late
        if model.hidden_size % model.heads:
            raise ValueError(
                f"model.hidden_size ({model.hidden_size}) must be a multiple of model.heads ({model.heads})"
            )
        if self.training.length > model.positions:
            raise ValueError(
                f"training.length ({self.training.length}) must be at most model.positions "
                f"({model.positions})"
            )
        if (early or late) and not (early and late and early[0] <= early[1] < late[0] <= late[1]):
            raise ValueError("trend.early and trend.late must both be [first, last] steps, early before late")
        return self
