"""Serving the console, on loopback only."""

import logging
import os
import socket
from collections.abc import Iterable

from waitress import create_server

from fedids.console.access import Access, proxy_origin
from fedids.console.app import LARGEST_REQUEST_BYTES, create_app
from fedids.console.sites import open_sites
from fedids.errors import FedidsError
from fedids.files import File

_HOST = "127.0.0.1"


class Console:
    """It listens from when it is made, and `run` answers until the process is interrupted. Port 0 is any free one."""

    def __init__(self, sites: Iterable[File], port: int, proxy: str | None = None) -> None:
        self.access = Access(proxy and proxy_origin(proxy))
        self.sites = open_sites(sites)
        try:
            listener = socket.create_server((_HOST, port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise FedidsError(f"Cannot listen on {_HOST}:{port}: {reason}. Choose another with --port.") from error
        self.origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # one page's files are enough to make it warn
        app = create_app(self.sites, self.access)
        self._server = create_server(app, sockets=[listener], max_request_body_size=LARGEST_REQUEST_BYTES)

    @property
    def links(self) -> list[str]:
        """Each signs a browser in."""
        return [f"{origin}/?token={self.access.token}" for origin in (self.origin, self.access.proxy) if origin]

    def run(self) -> None:
        self._server.run()
