"""As much of the Hugging Face Hub as reading a dataset or a model takes, on loopback."""

import json
import posixpath
import re
import threading
from contextlib import contextmanager
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "a" * 40


@contextmanager
def serving_a_dataset(name, files):
    entries = {path: {"type": "file", "size": len(content)} for path, content in files.items()}
    entries |= {posixpath.dirname(path): {"type": "directory"} for path in files if "/" in path}
    entries = {path: entry | {"path": path, "oid": COMMIT} for path, entry in entries.items()}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            if file := re.fullmatch(f"/datasets/{name}/resolve/{COMMIT}/(.*)", unquote(url.path)):
                first, last = re.findall(r"\d+", self.headers["Range"] or "0-999999999")
                return self.answer(files[file[1]][int(first) : int(last) + 1])
            if tree := re.fullmatch(f"/api/datasets/{name}/tree/{COMMIT}/?(.*)", unquote(url.path)):
                is_deep = "recursive=true" in url.query.lower()
                inside = [e for path, e in entries.items() if path.startswith(tree[1])]
                return self.answer(
                    [e for e in inside if is_deep or posixpath.dirname(e["path"]) == tree[1]]
                )
            return self.answer({"id": name, "sha": COMMIT})

        def do_POST(self):
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.answer([entries[path] for path in asked["paths"] if path in entries])

        def answer(self, content):
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class ModelHub:
    """One model, whose `refs` a test may move. `failures` are the statuses of the next answers."""

    def __init__(self, name):
        self.name, self.commits, self.refs, self.failures, self.asked = name, {}, {}, [], []

    def push(self, files, ref="main"):
        commit = f"{len(self.commits) + 1:x}" * 40
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def answer(self, path):
        """The status, the body and the headers."""
        self.asked.append(path)
        if status := self.failures and self.failures.pop(0):
            return status, b"{}", {}
        api = f"/api/models/{self.name}"
        if tree := re.fullmatch(f"{api}/tree/(\\w+)/?", path):
            entries = [
                {"type": "file", "path": name, "size": len(body), "oid": sha1(body).hexdigest()}
                for name, body in self.commits[tree[1]].items()
            ]
            return 200, json.dumps(entries).encode(), {}
        if info := re.fullmatch(f"{api}(?:/revision/(.*))?", path):
            if commit := self.refs.get(info[1] or "main"):
                return 200, json.dumps({"id": self.name, "sha": commit}).encode(), {}
            return 404, b"{}", {"X-Error-Code": "RevisionNotFound"}
        if file := re.fullmatch(f"/{self.name}/resolve/(\\w+)/(.*)", path):
            body = self.commits[file[1]][file[2]]
            return 200, body, {"X-Repo-Commit": file[1], "ETag": f'"{sha1(body).hexdigest()}"'}
        return 404, b"{}", {"X-Error-Code": "RepoNotFound"}


@contextmanager
def serving_a_model(hub):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, body, headers = hub.answer(unquote(urlsplit(self.path).path))
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
