"""The daemon's two HTTP listeners, kept at the addresses that the config names."""

import logging
from collections.abc import Callable, Mapping
from wsgiref.types import WSGIApplication

from reconciler.config.fields import Address
from reconciler.config.settings import Settings
from reconciler.daemon.server.http import Listener
from reconciler.source.http_client import is_loopback

log = logging.getLogger(__name__)


class Listeners:
    def __init__(self, apps: Mapping[str, WSGIApplication]) -> None:
        self._apps = apps
        self._open: dict[str, tuple[Address, Listener]] = {}
        self._is_exposed = False

    def prepare(self, settings: Settings) -> Callable[[], None]:
        """Binds the new ports, or raises `ConfigError`. Call the result to switch to them.

        Nothing is served on them before that, because their token is not in use yet.
        """
        wanted = {"server": settings.server.listen}
        if settings.webhook:
            wanted["webhook"] = settings.webhook.listen
        kept = {name: it for name, it in self._open.items() if wanted.get(name) == it[0]}
        bound: dict[str, tuple[Address, Listener]] = {}
        try:
            for name in sorted(wanted.keys() - kept.keys()):
                listener = Listener(wanted[name], self._apps[name])
                listener.bind()
                bound[name] = (wanted[name], listener)
        except BaseException:
            _stop(bound)
            raise

        def switch() -> None:
            before, self._open = self._open, kept | bound
            _stop({name: it for name, it in before.items() if name not in kept})
            for name, (address, listener) in bound.items():
                listener.start()
                facts = {"listener": name, "address": f"{address.host}:{listener.port}"}
                log.info("listening", extra={"facts": facts})
            self._warn_if_exposed(settings)

        return switch

    def stop(self) -> None:
        _stop(self._open)

    def _warn_if_exposed(self, settings: Settings) -> None:
        was_exposed = self._is_exposed
        self._is_exposed = not (
            settings.server.token_file or is_loopback(settings.server.listen.host)
        )
        if self._is_exposed and not was_exposed:
            log.warning(
                "the page and /status show Secret names to the network; set server.token_file"
            )


def _stop(listeners: Mapping[str, tuple[Address, Listener]]) -> None:
    for _, listener in listeners.values():
        listener.stop()
