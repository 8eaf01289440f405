"""Our own JSON records, and the hashes that show whether a stored file is still what was written."""

import json
from pathlib import Path
from typing import Any

from analysis.errors import UserError
from analysis.store.atomic import replacing
from analysis.store.hashes import json_sha256


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write the versioned JSON that `read_record` reads."""
    content = {"format_version": FORMAT_VERSION, **record}
    with replacing(path) as draft:
        draft.write_text(json.dumps(content | {"checksum": json_sha256(content)}, indent=2) + "\n")


def read_intact_record(path: Path) -> dict[str, Any]:
    record = read_record(path)
    if record.pop("checksum", None) != json_sha256(record):
        raise UserError(f"{path} has changed since it was written. Restore it from a copy.")
    return record


FORMAT_VERSION = 1


def defining_settings(recipe: dict[str, Any]) -> dict[str, Any]:
    """What makes a run the run it is. The rest says how it runs, or what is asked of it afterwards."""
    how = {"sources", "micro_batch_size", "resume_minutes", "log_every", "held_out_every"}
    return {"seed": recipe["seed"]} | {
        section: {name: value for name, value in recipe[section].items() if name not in how}
        for section in ("model", "corpus", "training")
    }


def read_record(path: Path) -> dict[str, Any]:
    """Read one of a run's versioned JSON files."""
    try:
        record = json.loads(path.read_bytes())
        version = record["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
    require_version(path, version)
    return record


def require_version(path: Path, version: int) -> None:
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this dsprobe reads version {FORMAT_VERSION}. "
            "Upgrade dsprobe."
        )
