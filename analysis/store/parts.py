"""An experiment's results on disk: observations for each checkpoint and group of trials, and counts."""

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
from analysis.store.paths import ExperimentPaths, RunPaths
from analysis.store.records import FORMAT_VERSION, read_record, require_version

_TEXT_COLUMNS = [name for name, kind in OBSERVATION_COLUMNS.items() if kind == "string"]
_MAKE_AGAIN = "Delete it, and `dsprobe intervene` will make it again."


def write_part(path: Path, rows: list[dict[str, Any]], checkpoint_sha256: str) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "checkpoint_sha256": checkpoint_sha256}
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
    """Of every step, unless some are given. Text takes far less memory as categories."""
    parts = [
        part
        for step in steps or experiment.started_steps()
        for part in read_step(run, experiment, step, columns)
    ]
    table = pa.concat_tables(parts).select(columns)
    plain = pa.schema((name, OBSERVATION_COLUMNS[name]) for name in columns)
    return (table if as_categories else table.cast(plain)).to_pandas()


def read_step(
    run: RunPaths, experiment: ExperimentPaths, step: int, columns: Sequence[str]
) -> list[pa.Table]:
    """A step's parts, which have to come from the experiment's checkpoint if that is still there."""
    if released := read_record(experiment.record)["released"]:
        wanted = next((model["sha256"] for model in released["models"] if (model["step"] or 0) == step), "")
    else:
        wanted = run.checkpoint_sha256(step) if run.checkpoint(step).is_dir() else None
    tables = []
    for path in experiment.parts(step):
        table, checkpoint_sha256 = _read_part(path, ["step", *(name for name in columns if name != "step")])
        if wanted not in (None, checkpoint_sha256) or table["step"].unique().to_pylist() != [step]:
            raise UserError(f"{path.parent} was made from another checkpoint than the run's. {_MAKE_AGAIN}")
        tables.append(table)
    return tables


def _read_part(path: Path, columns: list[str]) -> tuple[pa.Table, str]:
    try:
        with pq.ParquetFile(path, read_dictionary=_TEXT_COLUMNS, page_checksum_verification=True) as file:
            metadata = file.schema_arrow.metadata or {}
            require_version(path, int(metadata[b"format_version"]))
            return file.read(columns).select(columns), metadata[b"checkpoint_sha256"].decode()
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise UserError(f"{path} is damaged ({' '.join(str(error).split())}). {_MAKE_AGAIN}") from error


def read_cooccurrence(experiment: ExperimentPaths) -> bytes | None:
    """The CSV of counts, if it has been made."""
    path, record = experiment.cooccurrence, experiment.cooccurrence_record
    if not (path.is_file() and record.is_file()):
        return None
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != read_record(record)["sha256"]:
        raise UserError(f"{path} has changed since it was written. {_MAKE_AGAIN}")
    return data
