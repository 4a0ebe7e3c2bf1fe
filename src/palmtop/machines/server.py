"""The web server behind one `Page`. It listens on loopback and serves only the files it is given, at a secret path."""

import secrets
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from queue import SimpleQueue
from socketserver import ThreadingTCPServer
from typing import TypeAlias
from urllib.parse import unquote

Content: TypeAlias = bytes | memoryview | Path

ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
"""The headers for cross-origin isolation, without which a page gets no shared memory and only a coarse timer."""
_SCRIPT = "text/javascript"
_TYPES = {".html": "text/html", ".js": _SCRIPT, ".mjs": _SCRIPT, ".wasm": "application/wasm", ".css": "text/css"}


class PageServer(ThreadingTCPServer):
    """Serves the page's files, and carries calls to the page and its replies back.

    The page keeps one request open, and `commands` are streamed in its response. That request ends when the tab does,
    however that happens, which is how a crash is noticed.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, isolated: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.root = f"/{secrets.token_urlsafe(18)}/"
        self.headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        if isolated:
            self.headers |= ISOLATION
        self.files: dict[str, Content] = {}
        self.commands: SimpleQueue[bytes | None] = SimpleQueue()
        self.replies: SimpleQueue[bytes | None] = SimpleQueue()  # None: the tab has gone
        self.opened = threading.Event()
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def url(self, port: int | None = None) -> str:
        """Return the page's URL. A phone reaches the server through another `port`, which adb forwards."""
        return f"http://127.0.0.1:{port or self.port}{self.root}index.html"

    def close(self) -> None:
        self.commands.put(None)
        self.replies.put(None)
        self.shutdown()
        self.server_close()
        self.files.clear()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server._connections.add(self.connection)
        with suppress(OSError):  # A browser may close a connection at any time.
            super().handle()
        self.server._connections.discard(self.connection)

    def do_GET(self) -> None:
        name = self._name()
        if name == "commands" and not self.server.opened.is_set():
            return self._send_commands()
        content = None if name is None else self.server.files.get(name)
        if name is None or content is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        kind = _TYPES.get(Path(name).suffix, "application/octet-stream")
        length = content.stat().st_size if isinstance(content, Path) else len(content)
        self._begin({"Content-Type": kind, "Content-Length": str(length)})
        if isinstance(content, Path):
            with content.open("rb") as file:
                self.connection.sendfile(file)
        else:
            self.connection.sendall(content)
        return None

    def do_POST(self) -> None:
        if self._name() != "reply":
            return self.send_error(HTTPStatus.NOT_FOUND)
        length = int(self.headers["Content-Length"])
        reply = self.rfile.read(length)
        if len(reply) == length:
            self.server.replies.put(reply)
        return self._begin({}, HTTPStatus.NO_CONTENT)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing. The base class would print every request."""

    def _name(self) -> str | None:
        """Return the requested path relative to the secret root, or None if it is not under that root."""
        path = self.path.partition("?")[0]
        root = self.server.root
        return unquote(path[len(root) :]) if secrets.compare_digest(path[: len(root)].encode(), root.encode()) else None

    def _begin(self, headers: dict[str, str], status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        for name, value in (self.server.headers | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send_commands(self) -> None:
        def watch() -> None:
            with suppress(OSError):
                self.connection.recv(1)
            self.server.replies.put(None)

        self._begin({"Content-Type": "application/octet-stream", "Connection": "close"})
        threading.Thread(target=watch, daemon=True).start()
        self.server.opened.set()
        for command in iter(self.server.commands.get, None):
            self.connection.sendall(command)
