"""A report's folder: one page that stands alone, with its figures and CSVs beside it."""

import base64
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import pandas as pd

from analysis.report.content import Section
from analysis.store.atomic import replacing
from analysis.store.spreadsheet import write_csv

_LISTING = ".written"


@dataclass(frozen=True)
class Page:
    subject: str
    summary: list[Section]  # comes first, and goes to the terminal too
    details: list[Section] = field(default_factory=list)
    unfinished: Sequence[tuple[str, str]] = ()
    example: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    csvs: Mapping[str, pd.DataFrame] = field(default_factory=dict)


def write_page(page: Page, destination: Path) -> str:
    """Returns the summary for the terminal."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["unbroken"] = _unbroken
    with replacing(destination) as folder:
        folder.mkdir()
        for name, table in page.csvs.items():
            write_csv(
                folder / f"{name}.csv", list(table), table.astype(object).where(table.notna(), "").to_numpy()
            )
        pngs = {}
        for shown in (shown for section in page.summary + page.details for shown in section.figures):
            png = folder / f"{shown.name}.png"
            shown.figure.savefig(png, dpi=150)
            shown.figure.set_layout_engine("none")  # It is laid out, which takes longer than drawing.
            shown.figure.savefig(folder / f"{shown.name}.pdf", metadata={"CreationDate": None})
            pngs[shown.name] = base64.b64encode(png.read_bytes()).decode()
        html = templates.get_template("report.html").render(page=page, pngs=pngs)
        (folder / "index.html").write_text(html, "utf-8")
        _keep_users_files(destination, folder)
    return templates.get_template("summary.txt").render(page=page, path=destination / "index.html")


def _unbroken(cell: str) -> str:
    """A narrow table may break a cell before its interval, but not inside it or round an arrow."""
    return re.sub(
        r"\[.*?\]| \N{RIGHTWARDS ARROW} ", lambda part: part[0].replace(" ", "\N{NO-BREAK SPACE}"), cell
    )


def _keep_users_files(old: Path, new: Path) -> None:
    """The last report's own files go, so that no stale figure stays. Anything else in its folder is kept."""
    (new / _LISTING).write_text("\n".join(sorted(path.name for path in new.iterdir())), "utf-8")
    written = (old / _LISTING).read_text("utf-8").splitlines() if (old / _LISTING).is_file() else []
    for path in old.glob("*"):
        if path.name not in written and not (new / path.name).exists():
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, new / path.name)


def is_free(folder: Path) -> bool:
    """A report's folder is replaced whole, so it must not be one that holds the user's work."""
    return (
        not folder.exists()
        or (folder / _LISTING).is_file()
        or (folder.is_dir() and not any(folder.iterdir()))
    )
