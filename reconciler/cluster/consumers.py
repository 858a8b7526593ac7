"""What uses the Secrets of one cluster. It is listed on demand, and the daemon then watches it."""

import threading
from collections.abc import Collection as Sized
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from reconciler.cluster.api import Api
from reconciler.cluster.collection import Collection
from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.parallel import Map, in_turn
from reconciler.cluster.references import parse_consumer
from reconciler.model.usage import Consumer, Usage

_RESOURCES = {
    "Deployment": ("apis/apps/v1", "deployments"),
    "StatefulSet": ("apis/apps/v1", "statefulsets"),
    "DaemonSet": ("apis/apps/v1", "daemonsets"),
    "CronJob": ("apis/batch/v1", "cronjobs"),
    "Job": ("apis/batch/v1", "jobs"),
    "Pod": ("api/v1", "pods"),
    "Ingress": ("apis/networking.k8s.io/v1", "ingresses"),
    "ServiceAccount": ("api/v1", "serviceaccounts"),
}
ALL_KINDS = tuple(_RESOURCES)

_FEW_NAMESPACES = 8  # For more, one list of the whole cluster replaces a list of each.
_MOST_WATCHES = _FEW_NAMESPACES * len(_RESOURCES)  # Each costs a thread and a connection.


class _Scope(NamedTuple):
    kind: str
    namespace: str  # Empty: all of them.


class Consumers:
    """A list is used again only while it is watched. Otherwise each `read` asks the server."""

    def __init__(self, api: Api, *, cluster_wide: bool, each: Map = in_turn) -> None:
        """Without `cluster_wide`, only single namespaces are listed, so Roles are enough."""
        self._api, self._each = api, each
        self._wide_kinds = set(ALL_KINDS if cluster_wide else ())
        self._watched: dict[_Scope, Collection[Consumer]] = {}
        self._used: dict[_Scope, Collection[Consumer]] = {}  # Since the last `to_watch`.
        self._lock = threading.Lock()

    @property
    def is_watched(self) -> bool:
        return bool(self._watched)

    def invalidate(self, namespace: str) -> None:
        """Makes the next `read` of a namespace ask the server, since a watch can lag."""
        with self._lock:
            for lists in (self._watched, self._used):
                for scope in [it for it in lists if it.namespace in (namespace, "")]:
                    del lists[scope]

    def read(self, namespaces: Iterable[str], kinds: Sequence[str] = ALL_KINDS) -> Usage:
        consumers: dict[str, list[Consumer]] = {it: [] for it in sorted(namespaces)}
        failures: dict[str, dict[str, ClusterError]] = {}
        with self._lock:
            for scope, collection in self._lists(kinds, consumers):
                if error := collection.error:
                    for namespace in [scope.namespace] if scope.namespace else consumers:
                        failures.setdefault(namespace, {})[scope.kind] = error
                    continue
                for key, consumer in sorted(collection.items().items()):
                    if key.namespace in consumers:
                        consumers[key.namespace].append(consumer)
        return Usage(consumers, {it: _describe(it, errors) for it, errors in failures.items()})

    def to_watch(self) -> tuple[list[Collection[Consumer]], bool]:
        """Returns the lists that were read since the last call, which the caller must now watch.

        The flag is False if some are left out, as failed or too many, so the caller must poll.
        """
        with self._lock:
            used, self._used = self._used, {}
            usable = [(scope, it) for scope, it in used.items() if not it.error]
            self._watched = dict(usable[:_MOST_WATCHES])
            return list(self._watched.values()), len(self._watched) == len(used)

    def _lists(
        self, kinds: Sequence[str], namespaces: Sized[str]
    ) -> list[tuple[_Scope, Collection[Consumer]]]:
        read = partial(self._list, [])
        is_wide = len(namespaces) > _FEW_NAMESPACES
        wide = [_Scope(kind, "") for kind in kinds if is_wide and kind in self._wide_kinds]
        found = dict(zip(wide, self._each(read, wide), strict=True))
        for scope in wide:
            if _is_forbidden(found[scope].error):
                self._wide_kinds.remove(scope.kind)
                del found[scope]
        rest = [_Scope(kind, it) for kind in kinds if (kind, "") not in found for it in namespaces]
        found |= zip(rest, self._each(read, rest), strict=True)
        in_order = sorted(found.items(), key=lambda it: kinds.index(it[0].kind))
        self._used.update(in_order)
        return in_order

    def _list(self, outage: list[ClusterError], scope: _Scope) -> Collection[Consumer]:
        collection = self._watched.get(scope)
        if collection is None or collection.error:
            # A new one, because listing into a watched one could overwrite a newer event.
            self._watched.pop(scope, None)
            group, plural = _RESOURCES[scope.kind]
            place = f"namespaces/{scope.namespace}/" if scope.namespace else ""
            parse = partial(parse_consumer, scope.kind)
            collection = Collection(self._api, f"/{group}/{place}{plural}", {}, parse)
            if outage:  # Each further request would wait as long.
                collection.error = outage[0]
            else:
                collection.relist()
                if collection.error and not isinstance(collection.error, Refused):
                    outage.append(collection.error)
        return collection


def _is_forbidden(error: ClusterError | None) -> bool:
    return isinstance(error, Refused) and error.code == 403


def _describe(namespace: str, errors: dict[str, ClusterError]) -> str:
    if denied := [_RESOURCES[kind][1] for kind, error in errors.items() if _is_forbidden(error)]:
        return (
            f"these credentials may not list {', '.join(denied)} in the namespace {namespace}; "
            "grant `list` and `watch` on them"
        )
    kind, error = next(iter(errors.items()))
    return f"the {_RESOURCES[kind][1]} in {namespace} cannot be listed: {explain(error)}"
