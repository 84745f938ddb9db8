"""The rendezvous, where ranks find each other.

It is a key-value store on the driver, which speaks the HTTP protocol that Horovod expects.
Horovod can send no header of ours, so each request's path begins with the training's secret token.
"""

import hmac
import json
import socket
import time
from contextlib import closing
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from typing import Any, Self
from urllib.parse import quote

POLL_SECONDS = 0.02


class Service(ThreadingTCPServer):
    """Serves on a free port of one address, for the length of a `with` block."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, host: str, handler: type[BaseRequestHandler]) -> None:
        super().__init__((host, 0), handler)
        self.port = self.server_address[1]

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=[POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class RendezvousServer(Service):
    """Keeps the values that the ranks put, in the driver's memory."""

    def __init__(self, host: str, token: str) -> None:
        super().__init__(host, RendezvousHandler)
        self.token = token
        self.values: dict[str, bytes] = {}

    def handle_error(self, *_: object) -> None:
        """Ignore a broken request. It means that a rank died, which the watch reports."""


class RendezvousHandler(BaseHTTPRequestHandler):
    server: RendezvousServer
    timeout = 30  # a connection that says nothing does not keep its thread

    def parse_request(self) -> bool:
        """Read the request's head, and refuse it before its body unless it has the token."""
        if not super().parse_request():
            return False
        given = self.path.removeprefix("/").partition("/")[0]
        if not (is_allowed := hmac.compare_digest(given.encode(), self.server.token.encode())):
            self.send_error(HTTPStatus.FORBIDDEN)
        return is_allowed

    def log_message(self, *_: Any) -> None:
        """Log nothing, since a path holds the token."""

    def do_GET(self) -> None:
        self.answer(self.server.values.get(self.path))

    def do_PUT(self) -> None:
        self.server.values[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    def do_DELETE(self) -> None:
        """Acknowledge the request that Horovod sends when it shuts down.

        A rendezvous serves only one training, so nothing needs clearing.
        """
        self.answer(b"")

    def answer(self, value: bytes | None) -> None:
        """Respond with `value`, or with 404 if it is None."""
        self.send_response_only(HTTPStatus.NOT_FOUND if value is None else HTTPStatus.OK)
        self.send_header("Content-Length", str(len(value or b"")))
        self.end_headers()
        self.wfile.write(value or b"")


@dataclass(frozen=True)
class RendezvousClient:
    """A rank's client of the rendezvous.

    It waits without a time limit, because the driver ends a training that stalls.
    """

    address: tuple[str, int]
    token: str = field(repr=False)
    rank: int
    ranks: int

    def put(self, key: str, value: bytes) -> None:
        self.request("PUT", key, value)

    def get(self, key: str) -> bytes:
        """Wait until some rank has put a value under `key`, and return it."""
        while (value := self.request("GET", key)) is None:
            time.sleep(POLL_SECONDS)
        return value

    def wait_for_all_ranks(self, name: str, value: Any = None) -> list[Any]:
        """Wait for every rank to call this with `name`, and return their values in rank order."""
        self.put(f"{name}/{self.rank}", json.dumps(value).encode())
        return [json.loads(self.get(f"{name}/{rank}")) for rank in range(self.ranks)]

    def request(self, method: str, key: str, value: bytes | None = None) -> bytes | None:
        """Send one HTTP request. Return the response's body, or None if it is not a success."""
        with closing(HTTPConnection(*self.address)) as connection:
            connection.request(method, f"/{self.token}/dib/{quote(key)}", value)
            response = connection.getresponse()
            return response.read() if response.status == HTTPStatus.OK else None
