"""Some updates of one arm's trajectory, each with a score, and the way back to the checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.bench import Bench, Round, seconds_each
from benchmarks.interventions import PREMISES, Trials, plain_score, reloadable_engine, update_on_whole_batch
from dsprobe.engine.trial_updates import EngineUpdates
from dsprobe.objectives.batches import joined
from dsprobe.runtime.ranks import lone_rank

UPDATES = 5


@contextmanager
def ours(bench: Bench) -> Iterator[Callable[[], Round]]:
    trials, sampler = Trials(bench, updates=UPDATES), bench.sampler()
    encoded = trials.encoded[0]
    with lone_rank(), trials.runner(trials.save_checkpoint()) as runner:
        updates = runner.updates
        assert isinstance(updates, EngineUpdates)

        def follow() -> None:
            with updates.rolling_back():
                for update in range(1, UPDATES + 1):
                    premises, kept = (encoded.premises["super"], PREMISES) if update == 1 else (None, 0)
                    rows = sampler.background_batch(0, update, bench.rows - kept)
                    updates.step(runner.gradient(runner.background(0, rows, kept, update), premises))
                    runner.score(encoded.asked)

        follow()
        yield lambda: {"seconds": seconds_each(follow)}


@contextmanager
def stock(bench: Bench) -> Iterator[Callable[[], Round]]:
    encoded, sampler = Trials(bench).encoded[0], bench.sampler()
    with lone_rank():
        engine, reload = reloadable_engine(bench)

        def follow() -> None:
            reload()
            for update in range(1, UPDATES + 1):
                premises, kept = ([encoded.premises["super"]], PREMISES) if update == 1 else ([], 0)
                rows = sampler.background_batch(0, update, bench.rows - kept)
                update_on_whole_batch(engine, joined([*premises, rows], pad=0))
                plain_score(engine.module, encoded)

        follow()
        yield lambda: {"seconds": seconds_each(follow)}
