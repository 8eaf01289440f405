"""An experiment's results on disk: a part of the observations for each checkpoint and group of trials."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from analysis.errors import UserError
from analysis.store.atomic import replacing
from analysis.store.columns import OBSERVATION_COLUMNS
from analysis.store.experiment import CooccurrenceRecord, ExperimentRecord, probed_checkpoints
from analysis.store.paths import ExperimentPaths, RunPaths
from analysis.store.records import VERSION, Record

_TEXT_COLUMNS = [name for name, kind in OBSERVATION_COLUMNS.items() if kind == "string"]


class PartRecord(Record):
    """In a part's Parquet metadata, where every value is text."""

    checkpoint_sha256: str


def write_part(path: Path, rows: list[dict[str, Any]], checkpoint_sha256: str) -> None:
    """Write observations, given as rows by column name, with the hash of the checkpoint that they probe."""
    content = PartRecord(checkpoint_sha256=checkpoint_sha256).as_content()
    metadata = {name: str(value) for name, value in content.items()}
    table = pa.Table.from_pylist(rows, pa.schema(OBSERVATION_COLUMNS.items(), metadata))
    with replacing(path) as draft:
        pq.write_table(table, draft, compression="zstd", write_page_checksum=True)


def read_observations(
    run: RunPaths,
    experiment: ExperimentPaths,
    steps: Sequence[int] = (),
    columns: Sequence[str] = tuple(OBSERVATION_COLUMNS),
    as_categories: bool = False,
) -> pd.DataFrame:
    """A table of the observations at `steps`, or at every step. Text takes less memory `as_categories`."""
    parts = read_parts(run, experiment, steps or experiment.started_steps(), columns)
    table = pa.concat_tables(parts).select(columns)
    if not as_categories:
        table = table.cast(pa.schema((name, OBSERVATION_COLUMNS[name]) for name in columns))
    return table.to_pandas()


def read_parts(
    run: RunPaths, experiment: ExperimentPaths, steps: Sequence[int], columns: Sequence[str]
) -> list[pa.Table]:
    """Each part at those steps, with `step` and `columns`. It must come from the experiment's checkpoint."""
    record = ExperimentRecord.read(experiment.record)
    checkpoints = probed_checkpoints(run, record)
    tables = []
    for step in steps:
        for path in experiment.parts(step):
            table, part = _read_part(path, ["step", *(name for name in columns if name != "step")])
            if step in checkpoints:
                is_of_checkpoint = part.checkpoint_sha256 == checkpoints[step].sha256
            else:  # A run's own checkpoint may be deleted once it has been probed.
                is_of_checkpoint = not record.released
            if not is_of_checkpoint or table["step"].unique().to_pylist() != [step]:
                raise UserError(
                    f"{path.parent} was made from another checkpoint than the run's. {_make_again(experiment)}"
                )
            tables.append(table)
    return tables


def _read_part(path: Path, columns: list[str]) -> tuple[pa.Table, PartRecord]:
    try:
        with pq.ParquetFile(path, read_dictionary=_TEXT_COLUMNS, page_checksum_verification=True) as file:
            metadata = file.schema_arrow.metadata or {}
            content: dict[str, Any] = {name.decode(): value.decode() for name, value in metadata.items()}
            part = PartRecord.from_content(content | {VERSION: int(content[VERSION])}, path)
            return file.read(columns).select(columns), part
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        fix = _make_again(ExperimentPaths(path.parents[1]))
        raise UserError(f"{path} is damaged ({' '.join(str(error).split())}). {fix}") from error


def read_cooccurrence(experiment: ExperimentPaths) -> bytes | None:
    """The bytes of cooccurrence.csv, checked against their hash. None if it has not been made."""
    path, record = experiment.cooccurrence, experiment.cooccurrence_record
    if not (path.is_file() and record.is_file()):
        return None
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != CooccurrenceRecord.read(record).sha256:
        raise UserError(f"{path} has changed since it was written. {_make_again(experiment)}")
    return data


def _make_again(experiment: ExperimentPaths) -> str:
    command = f"dsprobe intervene {experiment.run.option} --name {experiment.name}"
    return f"Delete it, and `{command}` will make it again."
