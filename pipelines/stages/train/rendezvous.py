"""Where ranks find each other: values by key on the driver, in Horovod's dialect of HTTP."""

import json
import socket
import time
from contextlib import closing
from dataclasses import dataclass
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
    def __init__(self, host: str) -> None:
        super().__init__(host, RendezvousHandler)
        self.values: dict[str, bytes] = {}

    def handle_error(self, *_: object) -> None:
        """A rank died in the middle of a request, which the watch reports."""


class RendezvousHandler(BaseHTTPRequestHandler):
    server: RendezvousServer

    def do_GET(self) -> None:
        self.answer(self.server.values.get(self.path))

    def do_PUT(self) -> None:
        self.server.values[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    def do_DELETE(self) -> None:
        """Horovod's goodbye. A board serves one job, so nothing needs clearing."""
        self.answer(b"")

    def answer(self, value: bytes | None) -> None:
        self.send_response_only(HTTPStatus.NOT_FOUND if value is None else HTTPStatus.OK)
        self.send_header("Content-Length", str(len(value or b"")))
        self.end_headers()
        self.wfile.write(value or b"")


@dataclass(frozen=True)
class RendezvousClient:
    """A rank's side. It waits without a limit, because the driver ends a job that stalls."""

    address: tuple[str, int]
    rank: int
    hosts: list[str]  # by rank

    def put(self, key: str, value: bytes) -> None:
        self.request("PUT", key, value)

    def get(self, key: str) -> bytes:
        while (value := self.request("GET", key)) is None:
            time.sleep(POLL_SECONDS)
        return value

    def meet(self, name: str, own: Any = None) -> list[Any]:
        """Wait for every rank to come here, and return what each brought."""
        self.put(f"{name}/{self.rank}", json.dumps(own).encode())
        return [json.loads(self.get(f"{name}/{rank}")) for rank in range(len(self.hosts))]

    def request(self, method: str, key: str, value: bytes | None = None) -> bytes | None:
        with closing(HTTPConnection(*self.address)) as connection:
            connection.request(method, f"/dib/{quote(key)}", value)
            response = connection.getresponse()
            return response.read() if response.status == HTTPStatus.OK else None
