"""The command line: arguments in, one call out. Heavy imports wait until a command runs."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from analysis.schema import DEFAULT_EXPERIMENT, ResultsError
from dsprobe.errors import UserError

app = typer.Typer(
    help="Shows how a language model acquires knowledge while it pre-trains. Start with: dsprobe study",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[
    str | None, typer.Option(metavar="R", help="demo (the default), small, paper or a YAML file.")
]
NewRun = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run's folder; by default runs/<recipe>.")
]
OldRun = Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder; by default the newest.")]
Corpus = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SRC ...", help="Text, JSON Lines or Parquet files, folders, or hub ids (NAME:CONFIG)."
    ),
]
Facts = Annotated[str | None, typer.Option(metavar="SRC", help="A Leap-of-Thought file.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE ...", help="Change settings of the recipe.")
]
DeepSpeedConfig = Annotated[
    Path | None,
    typer.Option(
        "--deepspeed_config", "--deepspeed-config", metavar="JSON", help="By default ds_configs/base.json."
    ),
]
LocalRank = Annotated[int, typer.Option("--local_rank", hidden=True)]  # DeepSpeed's launcher passes it.


def _add_starting_command(name: str, description: str, example: str) -> None:
    """The commands that start a run take the same options."""

    @app.command(name, help=description, epilog=f"Example: dsprobe {name} {example}")
    def command(
        recipe: Recipe = None,
        run: NewRun = None,
        corpus: Corpus = None,
        facts: Facts = None,
        assignments: Assignments = None,
        deepspeed_config: DeepSpeedConfig = None,
        local_rank: LocalRank = 0,
    ) -> None:
        from dsprobe import study
        from dsprobe.request import Request

        request = Request(recipe, run, tuple(corpus or ()), facts, tuple(assignments or ()), deepspeed_config)
        getattr(study, name)(request)


_add_starting_command("study", "Prepare, pre-train, intervene and report.", "--recipe small --corpus texts/")
_add_starting_command("prepare", "Tokenize a run's corpus.", "--recipe paper")
_add_starting_command("pretrain", "Pre-train, or resume.", "--run runs/short --set training.steps=500")


@app.command(epilog="Example: dsprobe intervene --name alone --set trials.premises=1")
def intervene(
    run: OldRun = None,
    facts: Facts = None,
    name: Annotated[str, typer.Option(help="The experiment; a run can hold several.")] = DEFAULT_EXPERIMENT,
    assignments: Assignments = None,
    local_rank: LocalRank = 0,
) -> None:
    """Inject facts at every checkpoint of a run."""
    from dsprobe import study
    from dsprobe.request import Request

    study.intervene(Request(run=run, facts=facts, assignments=tuple(assignments or ())), name)


@app.command(epilog="Example: dsprobe report runs/demo")
def report(
    runs: Annotated[list[Path] | None, typer.Argument(help="By default the newest run.")] = None,
) -> None:
    """Write a run's report, as `python -m analysis.report` does."""
    from analysis.report import report_on

    report_on(runs or [])


def _repeat_list_options(arguments: Sequence[str]) -> list[str]:
    """`--corpus a b` as `--corpus a --corpus b`, which is the only form that typer reads."""
    repeated: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-"):
            option = argument if argument in ("--corpus", "--set") else None
        elif option and repeated[-1] != option:
            repeated.append(option)
        repeated.append(argument)
    return repeated


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(_repeat_list_options(sys.argv[1:] if arguments is None else arguments), prog_name="dsprobe")
    except (UserError, ResultsError) as error:
        sys.exit(f"Error: {error}")
