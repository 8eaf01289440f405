"""Files fetched from their makers. Each function gives up within seconds when there is no network."""

import gzip
import hashlib
import io
import os
import shutil
import socket
import urllib.request
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from analysis.store.atomic import replacing
from dsprobe.runtime.console import say
from dsprobe.runtime.errors import UserError, first_line

TIMEOUT_SECONDS = 8

T = TypeVar("T")


def cached_gzip(url: str, unzipped_sha256: str, fix: str) -> Path:
    """Download a gzipped file once. The hash is of its content, which survives being zipped again."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dsprobe"
    path = cache / url.rsplit("/", 1)[-1]
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / ".lock"):
        if path.is_file() and _content_sha256(path) == unzipped_sha256:
            return path
        say(f"Downloading {url}")
        with replacing(path) as draft:
            try:
                with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply, draft.open("wb") as file:
                    shutil.copyfileobj(reply, file)
            except (OSError, HTTPException) as error:
                raise UserError(f"{url} could not be downloaded: {first_line(error)}. {fix}") from error
            if _content_sha256(draft) != unzipped_sha256:
                raise UserError(f"{url} sent a file whose hash is not the published one. {fix}")
    return path


def _content_sha256(path: Path) -> str | None:
    try:
        with gzip.open(path) as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except (OSError, EOFError, zlib.error):
        return None


def with_nltk_data(package: str, load: Callable[[], T], fix: str) -> T:
    """Call `load`, fetching the NLTK package first if it turns out to be missing."""
    from nltk.downloader import Downloader

    try:
        return load()
    except LookupError:
        say(f"Fetching NLTK's {package}")
    except (OSError, ValueError) as error:
        raise UserError(f"NLTK cannot open its {package}: {first_line(error)}. {fix}") from error
    # Some releases of NLTK set no time limit of their own.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        downloader = Downloader(server_index_url=os.environ.get("NLTK_DOWNLOAD_URL"))
        downloader.download(package, quiet=True, raise_on_error=True, print_error_to=io.StringIO())
        return load()
    except (LookupError, OSError, ValueError) as error:
        raise UserError(
            f"NLTK's {package} is not installed and could not be downloaded: {first_line(error)}. {fix}"
        ) from error
    finally:
        socket.setdefaulttimeout(previous_timeout)
