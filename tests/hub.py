"""A stand-in for the hub's data sets and models, on loopback."""

import contextlib
import hashlib
import json
from pathlib import Path
from urllib.parse import unquote, urlparse

from tests.support import QuietHandler, serving

REVISION = "a" * 40


class _HubHandler(QuietHandler):
    def do_GET(self):  # noqa: N802
        self.serve()

    def do_HEAD(self):  # noqa: N802
        self.serve()

    def reply(self, body, refusal=(404, "EntryNotFound")):
        status = refusal[0] if body is None else 200
        body = body or b""
        if span := self.headers.get("Range"):
            first, last = span.removeprefix("bytes=").split("-")
            status, body = 206, body[int(first) : int(last) + 1 if last else None]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        if status == refusal[0]:
            self.send_header("X-Error-Code", refusal[1])
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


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

    class Hub(_HubHandler):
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

    with serving(folder, Hub) as endpoint:
        yield endpoint


@contextlib.contextmanager
def serving_models(folder):
    """Each folder/OWNER/NAME is a model, and gated if that is its name. Also yields the requested paths."""
    requests = []

    class Hub(_HubHandler):
        def serve(self):
            path = unquote(urlparse(self.path).path)
            requests.append(path)
            owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
            root = folder / owner / name
            if name == "gated":
                self.reply(None, refusal=(401, "GatedRepo"))
            elif rest[:1] == ["resolve"]:
                file = root.joinpath(*rest[2:])
                self.reply(file.read_bytes() if file.is_file() else None)
            elif rest[:1] == ["tree"] and len(rest) == 2:
                self.reply(json.dumps([describe(entry, root) for entry in root.iterdir()]).encode())
            elif rest[:1] in ([], ["revision"]):
                files = [{"rfilename": file.name} for file in root.iterdir()]
                self.reply(json.dumps({"id": f"{owner}/{name}", "sha": REVISION, "siblings": files}).encode())
            else:
                self.reply(None)

    with serving(folder, Hub) as endpoint:
        yield endpoint, requests


def describe(entry, root):
    kind = "file" if entry.is_file() else "directory"
    return {"type": kind, "path": str(entry.relative_to(root)), "size": entry.stat().st_size, "oid": REVISION}
