"""As much of the Hugging Face Hub as reading a dataset takes, on loopback."""

import json
import posixpath
import re
import threading
from contextlib import contextmanager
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
