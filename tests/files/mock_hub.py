"""A hub on loopback with one repository. As on the real one, large files redirect to a second host."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/repo"
PAGE_SIZE = 3


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def entry(name, content):
    item = {"type": "file", "path": name, "size": len(content), "oid": git_hash(content)}
    if is_large(name):
        lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        item |= {"oid": git_hash(b"pointer"), "lfs": lfs}
    return item


class MockHub:
    def __init__(self):
        self.files = {}
        self.commit = "a" * 40
        self.token = None  # required, if set
        self.honours_ranges = True
        self.pause = 0  # seconds before each half of a large file
        self.edit_entry = lambda item: item
        self.edit_body = lambda name, body: body  # a shorter body breaks the connection
        self.requests = []  # (host, path, headers)
        self.transfers = []  # (name, first byte)
        self.servers = [self.serve("hub"), self.serve("storage")]
        self.url = f"http://127.0.0.1:{self.servers[0].server_port}"
        self.storage_url = f"http://localhost:{self.servers[1].server_port}"

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def serve(self, host):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hub.requests.append((host, self.path, dict(self.headers)))
                status, headers, body = hub.answer(host, self)
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command == "GET":
                    for half in body[: len(body) // 2], body[len(body) // 2 :]:
                        time.sleep(hub.pause if host == "storage" else 0)
                        self.wfile.write(half)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def answer(self, host, request):
        url = urlsplit(request.path)
        if host == "storage":
            return self.content(unquote(url.path[1:]), request)
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {}, b""
        if url.path.startswith(f"/api/models/{REPO}/revision/"):
            return 200, {}, json.dumps({"id": REPO, "sha": self.commit}).encode()
        if url.path.startswith(f"/api/models/{REPO}/tree/"):
            start = int(parse_qs(url.query).get("cursor", [0])[0])
            items = [self.edit_entry(entry(*file)) for file in self.files.items()][start:]
            link = {"Link": f'<{self.url}{url.path}?cursor={start + PAGE_SIZE}>; rel="next"'}
            return 200, link if len(items) > PAGE_SIZE else {}, json.dumps(items[:PAGE_SIZE]).encode()
        quoted = url.path.split("/", 5)[-1]
        name = unquote(quoted)
        if not url.path.startswith(f"/{REPO}/resolve/") or name not in self.files:
            return 404, {}, b""
        item = entry(name, self.files[name])
        headers = {"X-Repo-Commit": self.commit, "ETag": f'"{item.get("lfs", item)["oid"]}"'}
        if is_large(name):
            return 302, headers | {"Location": f"{self.storage_url}/{quoted}", "X-Linked-Size": item["size"]}, b""
        status, more, body = self.content(name, request)
        return status, headers | more, body

    def content(self, name, request):
        asked = self.honours_ranges and request.headers["Range"]
        first = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        if request.command == "GET":
            self.transfers.append((name, first))
        rest = self.files[name][first:]
        body = self.edit_body(name, rest)
        return 206 if asked else 200, {"Content-Length": max(len(rest), len(body))}, body
