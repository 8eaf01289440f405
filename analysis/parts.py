"""The files that hold observations: one for each checkpoint and group of trials."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from analysis.atomic import replacing
from analysis.schema import (
    FORMAT_VERSION,
    OBSERVATION_COLUMNS,
    ExperimentPaths,
    ResultsError,
    RunPaths,
    require_version,
)

_TEXT_COLUMNS = [name for name, kind in OBSERVATION_COLUMNS.items() if kind == "string"]
_MAKE_AGAIN = "Delete it, and `dsprobe intervene` will make it again."


def write_part(path: Path, rows: list[dict[str, Any]], checkpoint_sha256: str) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "checkpoint_sha256": checkpoint_sha256}
    table = pa.Table.from_pylist(rows, pa.schema(OBSERVATION_COLUMNS.items(), metadata))
    with replacing(path) as draft:
        pq.write_table(table, draft, compression="zstd", write_page_checksum=True)


def read_step(
    run: RunPaths, experiment: ExperimentPaths, step: int, columns: Sequence[str]
) -> list[pa.Table]:
    """A step's parts, which have to come from the run's checkpoint if that is still there."""
    wanted = run.checkpoint_sha256(step) if run.checkpoint(step).is_dir() else None
    tables = []
    for path in experiment.parts(step):
        table, checkpoint_sha256 = _read_part(path, ["step", *(name for name in columns if name != "step")])
        if wanted not in (None, checkpoint_sha256) or table["step"].unique().to_pylist() != [step]:
            raise ResultsError(
                f"{path.parent} was made from another checkpoint than the run's. {_MAKE_AGAIN}"
            )
        tables.append(table)
    return tables


def _read_part(path: Path, columns: list[str]) -> tuple[pa.Table, str]:
    try:
        with pq.ParquetFile(path, read_dictionary=_TEXT_COLUMNS, page_checksum_verification=True) as file:
            metadata = file.schema_arrow.metadata or {}
            require_version(path, int(metadata[b"format_version"]))
            return file.read(columns).select(columns), metadata[b"checkpoint_sha256"].decode()
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise ResultsError(f"{path} is damaged ({' '.join(str(error).split())}). {_MAKE_AGAIN}") from error
