"""The training loop."""

from functools import partial
from typing import Any

from torch import Tensor

from analysis.schema import RunPaths
from dsprobe.console import progress, say
from dsprobe.corpus.batches import Batch, Corpus
from dsprobe.engine.checkpoints import load_checkpoint, save_checkpoint
from dsprobe.engine.config import MICRO_BATCH, Config, resolve
from dsprobe.engine.hardware import describe, fit_to_machine
from dsprobe.engine.ranks import Ranks
from dsprobe.engine.state import initial_state, load_state, read_state
from dsprobe.engine.update import Engine, start_engine
from dsprobe.errors import UserError
from dsprobe.model.bert import new_bert
from dsprobe.model.dropout import Dropout
from dsprobe.model.loss import batch_losses
from dsprobe.pretrain.held_out import held_out_metrics
from dsprobe.pretrain.metrics import Window, append_metrics, drop_metrics_from, status_line
from dsprobe.runs import Manifest, package_versions


def train(run: RunPaths, ranks: Ranks) -> None:
    """Train a prepared run from its last checkpoint to its end."""
    manifest = Manifest.read(run)
    recipe, training = manifest.recipe, manifest.recipe.training
    resumed_at = max(run.saved_steps(), default=None)
    if resumed_at == training.steps:
        say(f"Pre-training is complete ({training.steps:,} steps).")
        return

    corpus = Corpus.open(run.tokens, recipe)
    config = fit_to_machine(resolve(manifest.deepspeed_config, training, ranks.count), recipe.engine.fallback)
    model = new_bert(recipe.model, corpus.tokenizer, recipe.seed)
    state = (
        initial_state(model)
        if resumed_at is None
        else load_checkpoint(run.checkpoint(resumed_at), resumed_at)
    )
    first_step = 0 if resumed_at is None else resumed_at + 1

    with ranks.process_group(), start_engine(model, config) as engine:
        load_state(engine, state)
        if ranks.is_first:
            drop_metrics_from(run, first_step)
            _record_start(run, manifest, config, state.step, ranks)
        del state
        window, status = Window(), ""
        with progress("Pre-training", training.steps, done=resumed_at or 0) as advance:
            for step in range(first_step, training.steps + 1):
                if step:
                    batch = corpus.training_batch(recipe.seed, step, training.batch_size)
                    _train_step(engine, batch, recipe.seed, step, config, ranks, window)
                    advance(1, f"step {step:,}{status}")

                is_saved = step in manifest.checkpoint_steps
                is_evaluated = is_saved or step % training.held_out_every == 0
                # A window ends at every checkpoint, so a resumed run logs what an unbroken one does.
                if not (is_evaluated or step % training.log_every == 0):
                    continue
                metrics = {"step": step, **window.close(ranks)}
                _require_progress(metrics, config)
                if is_evaluated:
                    metrics |= held_out_metrics(
                        model, corpus, training.held_out_rows, config[MICRO_BATCH], ranks
                    )
                if ranks.is_first:
                    append_metrics(run, metrics)
                if is_saved:
                    _save(run, engine, corpus, manifest, ranks)
                window, status = Window(), status_line(metrics)
    say(f"Pre-trained to step {training.steps:,}{status}.")


def _train_step(
    engine: Engine, batch: Batch, seed: int, step: int, config: Config, ranks: Ranks, window: Window
) -> None:
    """Every rank builds the whole batch, so it knows the global counts without asking the others."""
    global_target_count = batch.target_count

    def share(number: int, rows: Batch) -> Tensor:
        losses = batch_losses(engine.model, rows, Dropout(seed, step, number))
        window.add_losses(losses)
        return losses.share(global_target_count, len(batch))

    micro_batches = list(enumerate(batch.split(config[MICRO_BATCH])))[ranks.rank :: ranks.count]
    rate = engine.schedule(step - 1)
    applied = engine.update(partial(share, number, rows) for number, rows in micro_batches)
    window.add_step(batch, rate, applied)


def _require_progress(metrics: dict[str, Any], config: Config) -> None:
    """fp16 skips updates while it finds its loss scale. Any other skip means that the run diverged."""
    scales_loss = config["fp16"]["enabled"] and not config["fp16"].get("loss_scale")
    if metrics.get("skipped_steps") and not scales_loss:
        raise UserError(
            f"The gradient stopped being finite by step {metrics['step']:,}. "
            "The checkpoints so far are whole. Start a run with a lower training.learning_rate."
        )


def _save(run: RunPaths, engine: Engine, corpus: Corpus, manifest: Manifest, ranks: Ranks) -> None:
    state = read_state(engine)
    if ranks.is_first:
        save_checkpoint(
            run.checkpoint(state.step), state, engine.model.config, corpus.tokenizer, manifest.provenance()
        )


def _record_start(run: RunPaths, manifest: Manifest, config: Config, step: int, ranks: Ranks) -> None:
    engine = describe(config)
    start = {"step": step, "ranks": ranks.count, **engine, "config": config, "packages": package_versions()}
    manifest.model_copy(update={"starts": [*manifest.starts, start]}).write(run)
    asked = describe(resolve(manifest.deepspeed_config, manifest.recipe.training, ranks.count))
    swapped = " and ".join(asked[part] for part in asked if asked[part] != engine[part])
    say(
        f"{'Resuming at' if step else 'Starting from'} step {step:,} on {ranks.count} x {engine['device']}: "
        f"{engine['precision']}, ZeRO-{config['zero_optimization']['stage']}, {engine['optimizer']}"
        + (f" (in place of {swapped}; --set engine.fallback=false insists)." if swapped else ".")
    )
