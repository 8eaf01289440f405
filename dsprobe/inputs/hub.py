"""Models and data sets by name. The hub's own clients would retry an unreachable hub for minutes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from dsprobe.inputs.downloads import TIMEOUT_SECONDS
from dsprobe.runtime.console import is_verbose
from dsprobe.runtime.errors import UserError, first_line

T = TypeVar("T")

_DATA_SET = re.compile(r"(?P<name>\w[\w.-]*/[\w.-]+)(:(?P<config>[\w.-]+))?(#(?P<split>\w+))?")
_FILE_ENDING = re.compile(
    r"\.(csv|tsv|xlsx|txt|text|md|raw|json|jsonl|ndjson|parquet|arrow|gz|bz2|xz|zst|zip)$", re.IGNORECASE
)


@dataclass(frozen=True)
class DataSet:
    """Written as owner/name, with :CONFIG and #SPLIT if needed."""

    name: str
    config: str | None
    split: str | None

    def __str__(self) -> str:
        return self.name + "".join(
            f"{sign}{part}" for sign, part in ((":", self.config), ("#", self.split)) if part
        )

    @classmethod
    def named(cls, source: str) -> Self | None:
        """None for what is more likely a mistyped path."""
        match, path = _DATA_SET.fullmatch(source), Path(source)
        is_path = path.parent.is_dir() or _FILE_ENDING.search(source)
        return cls(**match.groupdict()) if match and not is_path else None

    def current_revision(self, fix: str) -> str:
        """The hub's newest commit or, with HF_HUB_OFFLINE=1, that of the copy that `datasets` has cached."""
        from huggingface_hub import HfApi

        if _are_data_sets_offline():
            return self._cached_revision(fix)
        try:
            return str(HfApi().dataset_info(self.name, timeout=TIMEOUT_SECONDS).sha)
        except Exception as error:  # The hub's client and its HTTP library share no base class.
            raise UserError(
                f"{self.name} is not a local path, and the hub did not serve a data set of that name: "
                f"{first_line(error)}. Check the name and the network, or {fix}"
            ) from error

    def _cached_revision(self, fix: str) -> str:
        import datasets

        datasets.logging.set_verbosity_error()  # It would say twice, each time, that it uses its cache.
        try:
            return str(datasets.load_dataset_builder(self.name, self.config).hash)
        except Exception as error:  # As above.
            arguments = ", ".join(repr(part) for part in (self.name, self.config) if part)
            raise UserError(
                f"{self} is not a local path, and offline it is not found in the cache: {first_line(error)}. "
                f"Cache it online with datasets.load_dataset({arguments}), or {fix}"
            ) from error

    def rows(self, revision: str, default_split: str, fix: str) -> Iterator[dict[str, Any]]:
        import datasets

        # Offline, `datasets` reads its newest copy, whichever revision is asked for.
        if _are_data_sets_offline() and (cached := self._cached_revision(fix)) != revision:
            raise UserError(
                f"The cached copy of {self} is of revision {cached:.12}, and {revision:.12} is needed. "
                "Run this once with the hub in reach, and without HF_HUB_OFFLINE or HF_DATASETS_OFFLINE."
            )
        datasets.disable_progress_bars()
        split = self.split or default_split
        try:
            yield from datasets.load_dataset(
                self.name, self.config, split=split, revision=revision, streaming=True
            )
        except Exception as error:  # As above, with Arrow's and its own.
            raise UserError(
                f"The hub data set {self} cannot be read: {first_line(error)}. "
                f"Name its parts as NAME:CONFIG#SPLIT, or {fix}"
            ) from error


def _are_data_sets_offline() -> bool:
    import datasets.config

    return bool(datasets.config.HF_HUB_OFFLINE)


def open_pretrained(load: Callable[..., T], name: str, what: str, fix: str) -> T:
    """Call a `from_pretrained` on a folder, a hub name or name@revision. Only a first use needs a network."""
    if not is_verbose():
        _quiet_transformers()
    path = Path(name).expanduser()
    repository, _, revision = (str(path), "", "") if path.exists() else name.partition("@")

    def attempt(local_files_only: bool) -> T:
        try:
            return load(
                repository,
                revision=revision or "main",
                local_files_only=local_files_only,
                trust_remote_code=False,
            )
        except UserError:
            raise
        except Exception as error:  # Each kind of file has its own parser, with errors of its own.
            if "trust_remote_code" in str(error):
                cause = "it needs remote code, which dsprobe never runs"
            else:
                cause = "its weights hold pickled code" if "weights_only" in str(error) else first_line(error)
            raise UserError(f"The {what} {name} cannot be opened: {cause:.300}. {fix}") from error

    try:
        return attempt(local_files_only=True)
    except UserError:
        if path.exists():
            raise
    _require_model(repository, revision, f"The {what} {name}", fix)
    return attempt(local_files_only=False)


def _require_model(repository: str, revision: str, subject: str, fix: str) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        url = hf_hub_url(repository, "config.json", revision=revision or None)
        get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
    except Exception as error:  # As above.
        raise UserError(
            f"{subject} is not a local folder, and the hub did not serve a model of that name: "
            f"{first_line(error)}. Check the name and the network. {fix}"
        ) from error


def _quiet_transformers() -> None:
    """dsprobe checks what was loaded, and says what matters itself."""
    import huggingface_hub.utils
    import transformers.utils.logging

    huggingface_hub.utils.logging.set_verbosity_error()
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
