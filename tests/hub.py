"""A stand-in for the hub's data sets, on loopback."""

import contextlib
import json
from pathlib import Path
from urllib.parse import unquote, urlparse

from tests.support import QuietHandler, serving

REVISION = "a" * 40


@contextlib.contextmanager
def serving_data_set(folder, name, configs):
    """`configs` holds a DataFrame by configuration and split, laid out as the hub lays them out."""
    card = {"configs": []}
    for config, splits in configs.items():
        (folder / config).mkdir(parents=True)
        for split, table in splits.items():
            table.to_parquet(folder / config / f"{split}-00000-of-00001.parquet")
        files = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        card["configs"].append({"config_name": config, "data_files": files})
    (folder / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")

    class Hub(QuietHandler):
        def serve(self):
            path, root = unquote(urlparse(self.path).path), Path(self.directory)
            place = root / path.partition(REVISION)[2].lstrip("/")
            if path.startswith(f"/datasets/{name}/resolve/"):
                self.reply(place.read_bytes() if place.is_file() else None)
            elif path.startswith((f"/api/datasets/{name}/tree/", f"/api/datasets/{name}/paths-info/")):
                entries = place.rglob("*") if "recursive=true" in self.path.lower() else place.glob("*")
                self.reply(json.dumps([describe(entry, root) for entry in entries]).encode())
            elif path in (f"/api/datasets/{name}", f"/api/datasets/{name}/revision/{REVISION}"):
                self.reply(json.dumps({"id": name, "sha": REVISION, "cardData": card}).encode())
            else:
                self.reply(None)

        do_GET = do_HEAD = serve  # noqa: N815

        def reply(self, body):
            status = 404 if body is None else 200
            body = body or b""
            if span := self.headers.get("Range"):
                first, last = span.removeprefix("bytes=").split("-")
                status, body = 206, body[int(first) : int(last) + 1 if last else None]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", REVISION)
            self.send_header("ETag", f'"{len(body)}"')
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

    with serving(folder, Hub) as endpoint:
        yield endpoint


def describe(entry, root):
    kind = "file" if entry.is_file() else "directory"
    return {"type": kind, "path": str(entry.relative_to(root)), "size": entry.stat().st_size, "oid": REVISION}
