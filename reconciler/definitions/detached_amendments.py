"""Holds a Secret that has moved away from its amendment, and so would get the old value back."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from reconciler.definitions.amendments.format import Amendment
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.team_folders import scope_at
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretId
from reconciler.model.value import Value
from reconciler.model.wanted import Desired, Risk, Wanted
from reconciler.sops import Decryptor

_MESSAGE = (
    "its value is live, but its Secret is now in another file, so the old value would return; "
    "run `reconcile set` again if the value is still wanted, and delete this amendment"
)


def held_by_detached(
    desired: Desired, catalog: Catalog, risks: Mapping[SecretId, Risk]
) -> Iterator[tuple[SecretId, Problem]]:
    amendments, entries = catalog.files.amendments, catalog.settings.layers
    broken = {it.file for it in desired.problems if it.file}
    unapplied = [
        *amendments.orphans,
        *(it for path in sorted(broken) for it in amendments.of(path)),
    ]
    for path in unapplied if risks else ():
        scope = scope_at(path, catalog.snapshot.root, entries)
        # Only its own team's keys, or a copied amendment would confirm guesses of its value.
        keys = [catalog.files_of(it).decryptor for it in entries if it.scope == scope]
        with suppress(Unreadable):  # `check` and previews report it.
            amendment = amendments.load(path)
            name = amendment.slot.secret.partition(" ")[0].rpartition("/")[2]
            for secret, risk in risks.items():
                wanted = desired.secrets.get(secret)
                if (
                    isinstance(wanted, Wanted)
                    and name in secret.name  # Kustomize may have added to it.
                    and scope.covers(secret.namespace)
                    # An override that was deleted takes its amendments with it.
                    and not set(wanted.layers) < set(risk.layers)
                    and _would_undo(amendment, keys, risk, wanted)
                ):
                    yield secret, Problem(path, _MESSAGE)


def _would_undo(amendment: Amendment, keys: list[Decryptor], risk: Risk, wanted: Wanted) -> bool:
    if amendment.ciphertext is None:
        key = amendment.slot.key
        return bool(risk.layers) and key in wanted.data and key not in risk.digests
    for decryptor in keys:
        with suppress(Unreadable):
            digest = Value(amendment.content(decryptor) or b"").digest
            live = (key for key, it in risk.digests.items() if it == digest)
            return any(key not in wanted.data or wanted.data[key].digest != digest for key in live)
    return False
