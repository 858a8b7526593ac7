"""The builds of followed objects, each kept from one commit to the next."""

import threading

from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.built import Built, Request, build
from reconciler.definitions.kustomize.output import Output
from reconciler.definitions.kustomize.resources import SECRET, Kind

_VARIANTS = 4  # Of one object, whose spec can differ until its parent's variables are known.


class Builds:
    """Those of one snapshot, which takes over what is unchanged. Safe to share among threads."""

    _earlier: dict[object, list[Built]]

    def __init__(self, files: Files, name_hash: bool | None, earlier: "Builds | None") -> None:
        self._files, self._hashes = files, name_hash is not False
        self._lock = threading.Lock()
        self._current: dict[object, list[Built]] = {}
        self._earlier = (earlier._current or earlier._earlier) if earlier else {}

    def secrets(self, key: object, request: Request) -> Built:
        return self._built(key, SECRET, request)

    def others(self, key: object, kind: Kind, secrets: Built) -> Built:
        """The objects of another kind in the same folder. Most folders have none."""
        if secrets.kinds.isdisjoint({kind.name, "ENC"}):
            return Built(secrets.request, Output())
        return self._built(key, kind, secrets.request)

    def _built(self, key: object, kind: Kind, request: Request) -> Built:
        with self._lock:
            variants = self._current.setdefault((key, kind), [])
            if not (built := _for(request, variants)):
                earlier = _for(request, self._earlier.get((key, kind), []))
                built = build(kind, request, self._files, self._hashes, earlier)
                variants[:] = [built, *variants[: _VARIANTS - 1]]
            return built


def _for(request: Request, variants: list[Built]) -> Built | None:
    return next((it for it in variants if it.request == request), None)
