"""The credentials and open connections for one API server, and their renewal."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import urllib3

from reconciler import __version__
from reconciler.cluster.access import Access
from reconciler.cluster.connection import open_pool
from reconciler.cluster.credentials import Credentials, obtain
from reconciler.cluster.errors import Stopped, Unreachable


@dataclass(frozen=True, slots=True, repr=False)
class Connection:
    access: Access
    credentials: Credentials
    pool: urllib3.HTTPConnectionPool
    headers: urllib3.HTTPHeaderDict


class Session:
    def __init__(
        self, access: Access, timeout: float, reload: Callable[[], Access] | None, agent: str
    ) -> None:
        self.access = access
        self._timeout, self._reload = timeout, reload
        self._agent = f"secret-reconciler/{__version__} {agent}".strip()
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        self._rejected: Credentials | None = None

    def use(self, access: Access) -> None:
        if access != self.access and access.server == self.access.server:
            self.access = access

    def close(self) -> None:
        self._is_closed = True
        if connection := self._connection:
            self._connection = None
            connection.pool.close()

    def renew(self) -> None:
        if connection := self._connection:
            self._rejected = connection.credentials
        if self._reload:
            with suppress(Unreachable):
                self.use(self._reload())
        self._connection = None

    def connect(self) -> Connection:
        with self._lock:
            if self._is_closed:  # A late request would open connections that nobody closes.
                raise Stopped("it was not sent, because this connection is no longer in use")
            access, old = self.access, self._connection
            if old and old.access is not access:
                old = None
            if old and time.time() < old.credentials.renew_at:
                return old
            credentials = obtain(access, self._timeout, self._rejected)
            self._rejected = None
            same_certificate = old and old.credentials.certificate == credentials.certificate
            headers = urllib3.HTTPHeaderDict(access.impersonation)
            headers["User-Agent"] = self._agent
            if credentials.authorization:
                headers["Authorization"] = credentials.authorization
            pool = old.pool if old and same_certificate else open_pool(access, credentials)
            self._connection = connection = Connection(access, credentials, pool, headers)
            return connection
