"""The first release as a side of a benchmark: its own benchmark's code, run from a checkout of it.

As a script this is that side's process, and imports only the release's modules.
"""

import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmarks.bench import Bench, Round


@contextmanager
def first_release(bench: "Bench") -> Iterator[Callable[[], "Round"]]:
    folder = bench.folder / f"release-{os.getpid()}"
    folder.mkdir()
    options = json.dumps([str(folder), bench.corpus_names, bench.tokenizer_name, bench.size, bench.rows])
    with subprocess.Popen(
        [sys.executable, "-P", __file__, options],
        env=os.environ | {"PYTHONPATH": str(bench.release)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdin
        assert process.stdout
        requests, answers = process.stdin, process.stdout
        answers.readline()  # It is ready.

        def take_round() -> "Round":
            print(file=requests, flush=True)
            return json.loads(answers.readline())

        yield take_round


def _serve(folder: str, corpus: list[str] | None, tokenizer: str, size: str, rows: int) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import_module("benchmarks.__main__")._make_corpus(Path(folder), corpus, tokenizer)
    interventions = import_module("benchmarks.interventions")
    vars(interventions)["BATCH"] = rows
    bench = import_module("benchmarks.bench").Bench(Path(folder), None, size)
    with import_module("dsprobe.machine").keeping_freed_memory(), interventions.ours(bench) as take_round:
        print(file=answers, flush=True)
        for _ in sys.stdin:
            parts, peak = take_round(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            print(json.dumps(parts | {"peak_bytes": peak}), file=answers, flush=True)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
