"""What one cluster holds: our Secrets, its namespaces, and whichever other Secrets git names."""

from collections.abc import Collection as Sized
from functools import partial
from typing import Any

from reconciler.cluster import namespaces
from reconciler.cluster.api import METADATA_LIST, Api
from reconciler.cluster.collection import Collection, by_name
from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.live import parse_live
from reconciler.cluster.parallel import Map, in_turn
from reconciler.cluster.secrets import collection_path
from reconciler.model.identity import SecretId
from reconciler.model.marks import DELETE_FOR_MOVE, OWNER_LABEL
from reconciler.model.observed import Live
from reconciler.model.target import Namespace
from reconciler.model.wanted import Blocked

_FEW = 32  # Up to this many Secrets are read one by one.
_LISTED_PER_READ = 4  # A longer list of names costs more than the reads that it saves.


class Inventory:
    def __init__(self, api: Api, owner: str, scope: tuple[str, ...], each: Map = in_turn) -> None:
        """With a `scope`, nothing is listed outside those namespaces, so Roles are enough."""
        self.moved_away: set[SecretId] = set()
        self._api, self._owner, self._scope, self._each = api, owner, scope, each
        query = {"labelSelector": f"{OWNER_LABEL}={owner}"}
        self._secrets = {
            namespace: Collection(
                api, collection_path(namespace), query, parse_live, on_removal=self._removed
            )
            for namespace in scope or ("",)
        }
        self._namespaces = None if scope else namespaces.collection(api)

    def collections(self) -> list[Collection[Any]]:
        return [*self._secrets.values(), *filter(None, [self._namespaces])]

    def relist(self) -> None:
        first, *others = self._secrets.values()
        _relist(first)  # Alone, since it shows whether the server answers, and how far it is.
        self._each(_relist, others)
        if self._namespaces:  # Last, so that its labels are no older than any Secret.
            _relist(self._namespaces)

    def is_broken(self) -> bool:
        return any(it.error and not _is_denial(it.error) for it in self.collections())

    def secrets(self) -> tuple[dict[SecretId, Live], dict[str, Blocked]]:
        """Returns the Secrets with our label, and the namespaces where listing is forbidden."""
        marked = list(self.moved_away)  # First: a mark that comes later is newer than `found`.
        found: dict[SecretId, Live] = {}
        denied: dict[str, Blocked] = {}
        for namespace, collection in self._secrets.items():
            if error := collection.error:
                denied[namespace] = Blocked(
                    f"the Secrets in {namespace} cannot be listed: {explain(error)}",
                    "Check that the namespace exists, and has a Role for our credentials.",
                )
                if not _is_denial(error) or len(denied) == len(self._secrets):
                    raise error
            else:
                found |= collection.items()
        self.moved_away -= {it for it in marked if it in found and not _is_moving(found[it])}
        return found, denied

    def namespaces(self, *, with_labels: bool) -> dict[str, Namespace] | None:
        """Returns None if listing is forbidden. With a scope, labels cost one request each."""
        if self._namespaces:
            if (error := self._namespaces.error) and not _is_denial(error):
                raise error
            return None if error else {key.name: it for key, it in self._namespaces.items().items()}
        if not with_labels:
            return dict.fromkeys(self._scope, Namespace(labels=None))
        found = self._each(partial(namespaces.look_up, self._api), self._scope)
        return {name: it for name, it in zip(self._scope, found, strict=True) if it}

    def maybe_existing(self, secrets: Sized[SecretId]) -> list[SecretId]:
        """Drops the Secrets that do not exist, if listing names is cheaper than reading each."""
        if len(secrets) <= _FEW:
            return list(secrets)
        groups: dict[tuple[str, str], set[SecretId]] = {}
        places, names = ({secret[part] for secret in secrets} for part in (0, 1))
        by_place = self._scope or len(places) <= min(_FEW, len(names))
        for secret in secrets:
            name = secret.name if len(names) <= 2 else ""
            groups.setdefault((secret.namespace, "") if by_place else ("", name), set()).add(secret)
        found = self._each(lambda key: self._listed(*key, groups[key]), list(groups))
        return sorted(set().union(*found))

    def note(self, before: Live | None, after: Live | None) -> None:
        """Updates the cache with what our own request returned for one Secret."""
        if after and after.labels.get(OWNER_LABEL) == self._owner:
            self._collection_of(after).note(after.id, after, after.resource_version)
        elif before:
            self._collection_of(before).forget(before.id, before.resource_version)

    def _collection_of(self, live: Live) -> Collection[Live]:
        return self._secrets[live.id.namespace if self._scope else ""]

    def _listed(self, namespace: str, name: str, secrets: set[SecretId]) -> set[SecretId]:
        """Returns those of `secrets` that a list shows, or all if the list is not worth reading."""
        if len(secrets) == 1:
            return secrets
        seen: set[SecretId] = set()
        query = by_name(name) if name else {}
        for page in self._api.pages(collection_path(namespace), query, METADATA_LIST):
            metadata = (item["metadata"] for item in page["items"])
            seen.update(SecretId(it["namespace"], it["name"]) for it in metadata)
            total = len(seen) + page["metadata"].get("remainingItemCount", 0)
            if page["metadata"].get("continue") and total > _LISTED_PER_READ * len(secrets):
                return secrets
        return secrets & seen

    def _removed(self, live: Live) -> None:
        if _is_moving(live):
            self.moved_away.add(live.id)


def _relist(collection: Collection[Any]) -> None:
    collection.relist()
    if collection.error and not _is_denial(collection.error):
        raise collection.error


def _is_moving(live: Live) -> bool:
    return DELETE_FOR_MOVE in live.annotations


def _is_denial(error: ClusterError) -> bool:
    return isinstance(error, Refused) and error.code == 403
