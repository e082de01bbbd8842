"""A model hub on the node, for pods that have no network. It serves one folder, and counts what is downloaded."""

import hashlib
import os
import shutil
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.layout import host_port


class Hub:
    def __init__(self, folder):
        downloads = self.downloads = Counter()

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                file = folder / self.path.rpartition("/")[2]
                if "/resolve/" not in self.path or not file.is_file():
                    return self.send_error(404)
                self.send_response(200)
                self.send_header("X-Repo-Commit", "c" * 40)
                self.send_header("ETag", f'"{hashlib.sha1(file.name.encode()).hexdigest()}"')
                self.send_header("Content-Length", str(file.stat().st_size))
                self.end_headers()
                return file

            def do_GET(self):
                if file := self.do_HEAD():
                    downloads[file.name] += 1
                    with file.open("rb") as content:
                        shutil.copyfileobj(content, self.wfile)

            def log_message(self, *_):
                pass

        address = os.environ["NODE_ADDRESS"]

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

        self._server = Server((address, 0), Handler)
        self.url = f"http://{host_port(address, self._server.server_port)}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
