"""The stages of a study. Each skips what is already done."""

from contextlib import ExitStack

from analysis.schema import DEFAULT_EXPERIMENT, ExperimentPaths, RunPaths, find_run
from dsprobe.console import say
from dsprobe.engine.ranks import Ranks, launched_ranks
from dsprobe.errors import UserError
from dsprobe.intervene.experiment import experiment_paths
from dsprobe.prepare import prepare_experiment, prepare_run
from dsprobe.request import Request
from dsprobe.runs import locked


def prepare(request: Request) -> None:
    run = request.run_to_start()
    with locked(run):
        prepare_run(request, run, ranks=1, with_facts=request.facts is not None)
    say(f"Prepared {run.root}. Next: dsprobe pretrain --run {run.root}")


def pretrain(request: Request) -> None:
    run = request.run_to_start()
    with ExitStack() as held, launched_ranks() as ranks:

        def lock_and_prepare() -> None:
            held.enter_context(locked(run))
            prepare_run(request, run, ranks.count, with_facts=request.facts is not None)

        ranks.first_does(lock_and_prepare)
        _train(run, ranks)
    say(f"The checkpoints are in {run.checkpoint(0).parent}. Next: dsprobe intervene --run {run.root}")


def intervene(request: Request, name: str) -> None:
    run = find_run(request.run)
    paths = experiment_paths(run, name)
    with ExitStack() as held:

        def lock_and_prepare() -> None:
            held.enter_context(locked(run))
            prepare_experiment(request, run, paths)

        with launched_ranks() as ranks:
            ranks.first_does(lock_and_prepare)
        _probe(run, paths, ranks)
    say(f"The observations are in {paths.root}. Next: python -m analysis.report {run.root}")


def study(request: Request) -> None:
    from analysis.report import write_report

    run = request.run_to_start()
    with locked(run):
        with launched_ranks() as ranks:
            if ranks.count > 1:
                raise UserError("A study is one process. For several ranks, use the scripts in launch/.")
            prepare_run(request, run, ranks.count, with_facts=True)
            _train(run, ranks)
        _probe(run, run.experiment(DEFAULT_EXPERIMENT), ranks)
        say(write_report(run))


# DeepSpeed takes seconds to import, which bad input should not have to wait for.


def _train(run: RunPaths, ranks: Ranks) -> None:
    from dsprobe.pretrain.loop import train

    train(run, ranks)


def _probe(run: RunPaths, paths: ExperimentPaths, ranks: Ranks) -> None:
    from dsprobe.intervene.loop import probe_checkpoints

    probe_checkpoints(run, paths, ranks)
