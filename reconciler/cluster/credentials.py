"""Obtains the credentials for a request. Clusters that have the same user share one login."""

import json
import logging
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial

from reconciler.cluster import cloud, plugin
from reconciler.cluster.access import Access
from reconciler.cluster.access import Credentials as Credentials
from reconciler.cluster.errors import Unreachable
from reconciler.formats.credentials import read_token

_TOKEN_FILE_SECONDS = 60
_RETRY_RENEWAL_SECONDS = 10
_MAX_FAILURE_SECONDS = 60

log = logging.getLogger(__name__)
_logins_lock = threading.Lock()


def obtain(access: Access, timeout: float, rejected: Credentials | None = None) -> Credentials:
    """`rejected` are credentials that the server has just answered with 401."""
    if access.cloud:
        return _shared(access.cloud).get(partial(cloud.log_in, access.cloud), timeout, rejected)
    if access.token_file:
        return _from_token_file(access)
    if access.authorization:
        return Credentials(access.authorization, access.certificate, access.key)
    if access.plugin and not access.certificate:
        limit = plugin.time_limit(access.plugin, timeout)
        return _shared(access.plugin).get(partial(plugin.log_in, access.plugin), limit, rejected)
    if access.provider:
        found = _from_provider(access, timeout, rejected)
        return replace(found, certificate=access.certificate, key=access.key)
    return Credentials(None, access.certificate, access.key)


def _from_token_file(access: Access) -> Credentials:
    assert access.token_file
    try:
        token = read_token(access.token_file, Unreachable).decode(errors="replace")
        if not token:
            raise Unreachable(f"{access.token_file} is empty; put a token in it")
        authorization = f"Bearer {token}"
    except Unreachable:
        if not access.authorization:
            raise
        authorization = access.authorization  # As in kubectl, `token` stands in for the file.
    renew_at = time.time() + _TOKEN_FILE_SECONDS
    return Credentials(authorization, access.certificate, access.key, renew_at)


def _from_provider(access: Access, timeout: float, rejected: Credentials | None) -> Credentials:
    user: Hashable = access.provider
    if json.loads(access.provider or "")["name"] == "oidc":
        from reconciler.cluster.oidc import client_of, log_in

        if access.user_origin:  # Each renewal changes `provider`, which holds the tokens.
            user = access.user_origin, client_of(access)
    else:
        from reconciler.cluster.auth_provider import log_in
    return _shared(user).get(partial(log_in, access), timeout, rejected)


class _Login:
    """One user's credentials. One thread renews them while the others wait for its result."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._credentials: Credentials | None = None
        self._failure, self._failed_until, self._failed_timeout = "", 0.0, 0.0

    def get(
        self, log_in: Callable[[float], Credentials], timeout: float, rejected: Credentials | None
    ) -> Credentials:
        if not self._lock.acquire(timeout=timeout + 1):
            raise Unreachable("its login, which another request began, timed out; try again")
        try:
            old = self._credentials
            if old and rejected and old.authorization == rejected.authorization:
                old = None
            if old and time.time() < old.renew_at:
                return old
            try:
                self._credentials = self._attempt(log_in, timeout)
            except Unreachable as error:
                if not old or time.time() >= old.expires_at:
                    raise
                log.warning("a login was not renewed", extra={"facts": {"reason": str(error)}})
                retry_at = min(old.expires_at, time.time() + _RETRY_RENEWAL_SECONDS)
                self._credentials = replace(old, renew_at=retry_at)
            return self._credentials
        finally:
            self._lock.release()

    def _attempt(self, log_in: Callable[[float], Credentials], timeout: float) -> Credentials:
        """A failure is repeated for a while, so that a login that hangs is waited for only once."""
        began = time.monotonic()
        if began < self._failed_until and timeout <= self._failed_timeout:
            raise Unreachable(self._failure)
        try:
            return log_in(timeout)
        except Unreachable as error:
            ended = time.monotonic()
            self._failure, self._failed_timeout = str(error), timeout
            self._failed_until = ended + min(_MAX_FAILURE_SECONDS, 10 * (ended - began))
            raise


def _shared(user: Hashable) -> _Login:
    with _logins_lock:
        return _login_of(user)


@lru_cache(maxsize=4096)
def _login_of(_user: Hashable) -> _Login:
    return _Login()
