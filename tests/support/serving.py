"""A web server on the loopback address, which can misbehave, and which also answers as the Hugging Face hub does.

The hub's routes and fields are those that huggingface_hub's `HfApi` asks for and reads.
"""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

REPOSITORY = "org/repo"
# With an escape that a client must not undo.
SIGNATURE = "Signature=s3cr3t%2Fsig"


class Request(NamedTuple):
    path: str
    query: str
    authorization: str | None


class Server(ThreadingHTTPServer):
    """Serves `files`, which maps names to bytes or paths, at /NAME, and as the repository org/repo."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.files, self.requests, self.sent_bytes = {}, [], 0
        self.has_ranges, self.version_header = True, "ETag"
        # The query or the Authorization header without which a file is refused.
        self.signature = self.authorization = None
        # The server that files are redirected to, with its signature.
        self.store = None
        self.is_gated = False
        # It is given each request's handler first, and says whether it has answered.
        self.fault = lambda handler: False

    def serve(self, name, content):
        self.files[name] = content
        return f"{self.url}/{quote(name)}"

    def handle_error(self, request, client_address):
        """A client may hang up."""


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _size(content):
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _part(content, start, end):
    if not isinstance(content, Path):
        return content[start:end]
    with content.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent_bytes += len(body)
            with suppress(OSError):
                self.wfile.write(body)
        return True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        self.server.requests.append(request := Request(unquote(path), query, self.headers["Authorization"]))
        if self.server.fault(self):
            return
        if request.path.startswith("/api/"):
            self._api(request)
        else:
            self._file(request, request.path.removeprefix(f"/{REPOSITORY}/resolve/main")[1:])

    do_HEAD = do_POST = do_GET

    def _api(self, request):
        server, found = self.server, re.fullmatch(rf"/api/models/{REPOSITORY}(?:/([\w-]+)/(\w+)/?(.*))?", request.path)
        if not found or (server.authorization not in (None, request.authorization) and not server.is_gated):
            return self.answer(401, X_Error_Code="RepoNotFound")
        route, revision, folder = found.groups()
        if revision not in (None, "main"):
            return self.answer(404, X_Error_Code="RevisionNotFound")
        entries = {name: {"type": "file", "size": _size(content)} for name, content in server.files.items()}
        entries |= {parent: {"type": "directory"} for name in server.files if (parent := os.path.dirname(name))}  # noqa: PTH120
        if route == "tree":
            names = [name for name in entries if name.rpartition("/")[0] == folder]
        elif route == "paths-info":
            names = [name for name in entries if name in self.form["paths"]]
        else:
            return self.answer(200, json.dumps({"id": REPOSITORY, "sha": "0" * 40}).encode())
        listing = [entries[name] | {"path": name, "oid": "0" * 40} for name in names]
        return self.answer(200, json.dumps(listing).encode())

    def _file(self, request, name):
        server = self.server
        if server.authorization not in (None, request.authorization):
            return self.answer(401, f"{self.path} {request.authorization}".encode())
        if server.signature not in (None, request.query):
            return self.answer(403, self.path.encode())
        if server.store:
            return self.answer(302, Location=f"{server.store.url}/{quote(name)}?{server.store.signature}")
        if (content := server.files.get(name)) is None:
            return self.answer(404, X_Error_Code="EntryNotFound")
        size, asked = _size(content), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        tag = content.stat().st_mtime_ns if isinstance(content, Path) else hashlib.sha1(content).hexdigest()
        headers = {server.version_header: f'"{tag}"'} if server.version_header else {}
        if not (asked and server.has_ranges):
            return self.answer(200, _part(content, 0, size), **headers)
        start, end = int(asked[1]), min(int(asked[2]) + 1, size)
        if start >= size:
            return self.answer(416, Content_Range=f"bytes */{size}")
        return self.answer(206, _part(content, start, end), Content_Range=f"bytes {start}-{end - 1}/{size}", **headers)
