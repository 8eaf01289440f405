"""Write a run's report. Example: python -m analysis.report runs/demo"""

import argparse
import base64
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from analysis import findings, tables
from analysis.atomic import replacing
from analysis.estimation import INTERVAL_COLUMNS
from analysis.figures import Plate, experiment_plates, training_plate
from analysis.results import ExperimentResults, RunResults, load_results
from analysis.schema import ResultsError, RunPaths, find_run

_LISTING = ".written"
_KEYS = ["contrast", "target", "measure"]
# Each CSV's columns after `run` and `experiment`, by the attribute of the results that it holds.
_CSV_COLUMNS = {
    "estimates": ["step", *_KEYS, *INTERVAL_COLUMNS, "note"],
    "trends": [*_KEYS, *INTERVAL_COLUMNS, "verdict"],
    "by_relation": ["relation", "step", *_KEYS, *INTERVAL_COLUMNS],
}


def write_report(run: RunPaths) -> str:
    """Write the page, the figures and the CSVs, and return a summary for the terminal."""
    results = load_results(run)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with replacing(run.report) as folder:
        folder.mkdir()
        _write_csvs(results, folder)
        content = {
            "run": results,
            "experiments": [_experiment_content(experiment, folder) for experiment in results.experiments],
            "training_finding": findings.training_finding(results),
            "training": None if results.metrics.empty else _save(training_plate(results.metrics), folder),
            "run_facts": tables.run_facts(results),
            "page": run.report / "index.html",
        }
        (folder / "index.html").write_text(templates.get_template("report.html").render(content), "utf-8")
        _keep_users_files(run.report, folder)
    return templates.get_template("summary.txt").render(content)


def _experiment_content(results: ExperimentResults, folder: Path) -> dict[str, Any]:
    return {
        "name": results.name,
        "design": findings.describe_design(results),
        "findings": findings.experiment_findings(results),
        "caveats": findings.caveats(results),
        "example": findings.example(results),
        "plates": [_save(plate, folder) for plate in experiment_plates(results)],
        "tables": list(tables.experiment_tables(results)),
    }


def _save(plate: Plate, folder: Path) -> dict[str, str]:
    png = folder / f"{plate.name}.png"
    plate.figure.savefig(png, dpi=150)
    plate.figure.savefig(folder / f"{plate.name}.pdf", metadata={"CreationDate": None})
    return {
        "title": plate.title,
        "caption": plate.caption,
        "png": base64.b64encode(png.read_bytes()).decode(),
    }


def _write_csvs(results: RunResults, folder: Path) -> None:
    for name, columns in _CSV_COLUMNS.items():
        parts = [
            getattr(each, name).assign(run=results.name, experiment=each.name) for each in results.experiments
        ]
        table = pd.concat(parts) if parts else pd.DataFrame()
        table.reindex(columns=["run", "experiment", *columns]).to_csv(folder / f"{name}.csv", index=False)


def _keep_users_files(old: Path, new: Path) -> None:
    """The last report's own files go, so that no stale figure stays. Anything else in its folder is kept."""
    (new / _LISTING).write_text("\n".join(sorted(path.name for path in new.iterdir())), "utf-8")
    written = (old / _LISTING).read_text("utf-8").splitlines() if (old / _LISTING).is_file() else []
    for path in old.glob("*"):
        if path.name not in written and not (new / path.name).exists():
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, new / path.name)


def report_on(folders: Sequence[Path]) -> None:
    """One report for each run; with none named, for the newest."""
    for run in [find_run(folder) for folder in folders] or [find_run(None)]:
        print(write_report(run))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m analysis.report", description=__doc__)
    parser.add_argument(
        "runs", nargs="*", type=Path, metavar="RUN", help="by default the newest run in runs/"
    )
    try:
        report_on(parser.parse_args().runs)
    except (ResultsError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
