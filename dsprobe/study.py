"""The stages of a study. Each skips what is already done."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from analysis.schema import DEFAULT_EXPERIMENT, ExperimentPaths, RunPaths, find_run
from dsprobe.console import say
from dsprobe.engine.ranks import Ranks
from dsprobe.errors import UserError
from dsprobe.machine import keeping_freed_memory
from dsprobe.prepare import prepare_experiment, prepare_run
from dsprobe.request import Request
from dsprobe.runs import locked, require_plain_name


def prepare(request: Request) -> None:
    run = request.run_to_start()
    with locked(run):
        prepare_run(request, run, ranks=1)
    say(f"Prepared {run.root}. Next: dsprobe pretrain --run {run.root}")


def pretrain(request: Request) -> None:
    run, ranks = request.run_to_start(), Ranks.launched()
    with _held_by_first(run, ranks, lambda: prepare_run(request, run, ranks.count)):
        _train(run, ranks)
    say(f"The checkpoints are in {run.checkpoint(0).parent}. Next: dsprobe intervene --run {run.root}")


def intervene(request: Request, name: str) -> None:
    run, ranks = find_run(request.run), Ranks.launched()
    paths = run.experiment(require_plain_name(name))
    with _held_by_first(run, ranks, lambda: prepare_experiment(request, run, paths)):
        _probe(run, paths, ranks)
    say(f"The observations are in {paths.root}. Next: python -m analysis.report {run.root}")


def study(request: Request) -> None:
    run, ranks = request.run_to_start(), Ranks.launched()
    with _held_by_first(run, ranks, lambda: _prepare_study(request, run, ranks)):
        _train(run, ranks)
        _probe(run, run.experiment(DEFAULT_EXPERIMENT), ranks)
        _report(run)


def _prepare_study(request: Request, run: RunPaths, ranks: Ranks) -> None:
    if ranks.count > 1:
        raise UserError("A study is one process. For several ranks, use the scripts in launch/.")
    prepare_run(request, run, ranks.count, needs_facts=True)


@contextmanager
def _held_by_first(run: RunPaths, ranks: Ranks, prepare_stage: Callable[[], None]) -> Iterator[None]:
    """Rank 0 locks the run and prepares the stage, and keeps the lock until every rank has finished."""
    with ExitStack() as held:

        def lock_and_prepare() -> None:
            held.enter_context(locked(run))
            prepare_stage()

        ranks.first_does(lock_and_prepare)
        yield
        ranks.first_awaits_all("finished")


# The stages take seconds to import, which bad input should not have to wait for.


def _train(run: RunPaths, ranks: Ranks) -> None:
    from dsprobe.pretrain.loop import train

    with keeping_freed_memory():
        train(run, ranks)


def _probe(run: RunPaths, paths: ExperimentPaths, ranks: Ranks) -> None:
    from dsprobe.intervene.loop import probe_checkpoints

    with keeping_freed_memory():
        probe_checkpoints(run, paths, ranks)


def _report(run: RunPaths) -> None:
    from analysis.report import write_report

    say(write_report(run))
