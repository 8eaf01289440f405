"""`dsprobe facts`: read a source of facts, say what is wrong with it, and write the clean items."""

import json
import shlex
from pathlib import Path

from dsprobe.corpus.tokenizer import open_tokenizer
from dsprobe.facts import own_table
from dsprobe.facts.items import write_items
from dsprobe.facts.selection import select_items
from dsprobe.objectives.catalogue import objective_of_tokenizer
from dsprobe.runtime.console import say
from dsprobe.runtime.errors import UserError
from dsprobe.settings.options import RunOptions
from dsprobe.settings.recipe import Recipe


def command_to_check(recipe: Recipe, tokenizer: str) -> str:
    """The `dsprobe facts` command that makes the same remarks as an experiment with this recipe."""
    changed = recipe.facts.model_dump(exclude={"source"}, exclude_defaults=True)
    assignments = [f"facts.{name}={_as_typed(value)}" for name, value in changed.items()]
    if not recipe.trials.transfer:
        assignments.append("trials.transfer=false")
    command = ["dsprobe", "facts", recipe.facts.source, "--tokenizer", tokenizer]
    return shlex.join([*command, "--set", *assignments] if assignments else command)


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def check_facts(options: RunOptions, out: Path | None) -> None:
    """Print every remark and count. `out` gets the items, with every word that was drawn for them."""
    recipe = options.apply_to(Recipe())
    if out and (out.suffix.lower() != ".csv" or out.is_dir()):
        raise UserError(f"--out {out} is not a CSV file's name. End it in .csv.")
    if out and out.resolve() == Path(recipe.facts.source).expanduser().resolve():
        raise UserError(
            f"--out would overwrite {out} and lose the rows that are left out. Name another file."
        )
    tokenizer = open_tokenizer(recipe.model.tokenizer, "Give --tokenizer a hub model or a folder.")
    encoder = objective_of_tokenizer(tokenizer).cloze_encoder(tokenizer, recipe.facts.rules)
    selection = select_items(recipe.facts, encoder, recipe.trials.transfer)
    for remark in selection.tally.remarks:
        say(remark)
    for description, count in selection.tally.steps:
        say(f"{count:>8,}  {description}")
    items = selection.items
    say(f"{len(items):,} item(s) of {len({item.category for item in items}):,} class(es) can be probed.")
    if out:
        write_items(out, items, own_table.COLUMNS)
        say(f"They are in {out}")
