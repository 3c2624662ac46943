"""As much of the hub's HTTP interface as `datasets` uses, over folders named `<id>/<commit>`."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


def keep_to_one_host(*_):
    """Stop `datasets` from also calling the hub's viewer service and its download counter."""
    from datasets import config

    config.USE_PARQUET_EXPORT = config.HF_UPDATE_DOWNLOAD_COUNTS = False


class LocalHub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.main = {}
        self.url = f"http://127.0.0.1:{self.server_port}"

    def commit(self, id):
        """An empty folder for the files of a new commit, which becomes the main branch."""
        self.main[id] = hashlib.sha1(f"{id}{self.main.get(id)}".encode()).hexdigest()
        folder = self.root / id / self.main[id]
        folder.mkdir(parents=True)
        return folder


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        route = re.fullmatch(
            r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([^/]+)/([^/]+)/?(.*))?", unquote(url.path)
        )
        if not route or route[1] not in self.server.main:
            return self.reply(error="RepoNotFound")
        id, action, revision, path = route.groups()
        folder = self.server.root / id / (self.server.main[id] if revision in (None, "main") else revision)
        if not folder.is_dir():
            return self.reply(error="RevisionNotFound")
        files = sorted(file.name for file in folder.iterdir())
        entries = [
            {"type": "file", "path": name, "size": (folder / name).stat().st_size, "oid": name}
            for name in files
        ]
        if action in (None, "revision"):
            return self.reply(
                {"id": id, "sha": folder.name, "siblings": [{"rfilename": name} for name in files]}
            )
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply([entry for entry in entries if entry["path"] in asked])
        if action == "tree" and not path:
            return self.reply(entries)
        if action == "resolve" and path in files:
            return self.reply((folder / path).read_bytes(), commit=folder.name)
        return self.reply(error="EntryNotFound", commit=folder.name)

    do_HEAD = do_POST = do_GET

    def reply(self, body=b"", error="", commit=""):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(404 if error else 200)
        self.send_header("Content-Length", len(data))
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("X-Repo-Commit", commit)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass
