"""A loopback server that stands in for a download site."""

import http.server
import threading
from contextlib import contextmanager
from urllib.parse import unquote


@contextmanager
def mirror_of(name, replies):
    """Gives its address. Each request for the file `name` takes one of `replies`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            found = bool(replies) and unquote(self.path) == f"/{name}"
            self.send_response(200 if found else 404)
            self.end_headers()
            self.wfile.write(replies.pop() if found else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
