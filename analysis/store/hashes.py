"""The hashes that show whether a stored file is still what was written."""

import hashlib
import json
from pathlib import Path
from typing import Any

from analysis.errors import UserError


def seal(folder: Path) -> dict[str, dict[str, Any]]:
    """For `require_sealed`: the hash, size and time of each file in the folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): {"sha256": file_sha256(path), **_stamp(path)} for path in files
    }


def require_sealed(folder: Path, sealed: dict[str, dict[str, Any]], fix: str, thorough: bool = False) -> None:
    """Unless `thorough`, only files that were touched are hashed, so that a large corpus opens at once."""
    for name, written in sealed.items():
        path = folder / name
        is_untouched = path.is_file() and _stamp(path).items() <= written.items()
        if (thorough or not is_untouched) and not (path.is_file() and file_sha256(path) == written["sha256"]):
            raise UserError(f"{path} is missing, cut short or changed. {fix}")


def _stamp(path: Path) -> dict[str, int]:
    return {"bytes": path.stat().st_size, "modified": path.stat().st_mtime_ns}


def file_sha256(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def json_sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
