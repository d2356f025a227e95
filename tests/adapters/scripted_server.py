"""A loopback HTTP server that gives each request the next reply of a script."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def scripted(*replies):
    """A reply is (status, body, headers), or None to hang up. The last one repeats."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(
                SimpleNamespace(
                    method=self.command, path=self.path, headers=self.headers, body=body
                )
            )
            self.close_connection = True
            if reply := replies[min(len(seen), len(replies)) - 1]:
                status, content, headers = reply
                self.send_response(status)
                usual = {"content-length": len(content), "connection": "close"}
                for name, value in (usual | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_PUT = do_POST = do_DELETE = do_HEAD = answer

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", seen=seen)
        finally:
            server.shutdown()
            thread.join()


@contextlib.contextmanager
def refusing():
    """An address that is ours, and refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
