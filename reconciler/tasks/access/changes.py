"""Changes of who can read a file: between two commits, and against its data key's past."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from reconciler import sops
from reconciler.definitions.amendments.format import amended_path
from reconciler.definitions.detect import claim_of, secrets_among
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.report import AccessChange
from reconciler.model.snapshot import Snapshot
from reconciler.report.wording import some
from reconciler.sops import rules
from reconciler.sops.wording import argument
from reconciler.source.log import Log
from reconciler.tasks.access.history import ValueHistory
from reconciler.tasks.access.versions import version_of_file
from reconciler.tasks.check.recipients import as_encrypted
from reconciler.tasks.recipient_names import Names, Recipient


def access_changes(old: Snapshot, new: Snapshot) -> tuple[AccessChange, ...]:
    """A file that is renamed or split off is compared with the one that had its values."""
    differing = {path for path, _ in old.entries.items() ^ new.entries.items()}
    before, after = _encrypted(old, differing), _encrypted(new, differing)
    origins = {mark: it for it in before.values() for mark in _marks(it)}
    edits_rules = any(posixpath.basename(it) == rules.FILE_NAME for it in differing)
    names, changes = Names(), []

    @cache
    def known() -> frozenset[Recipient]:
        return frozenset().union(*map(_everyone, _encrypted(old, old.entries).values()))

    for snapshot in (old, new) if after or edits_rules else ():
        names.learn_from(snapshot)
    for path, file in after.items():
        now = _everyone(file)
        if earlier := before.get(path) or next(filter(None, map(origins.get, _marks(file))), None):
            was = _everyone(earlier)
        else:  # A new file matters only if it brings in someone new.
            was = now & (known() or now)
        added, removed = names.of(now - was), names.of(was - now)
        if earlier and not (added or removed):
            one, other = _groups(earlier, names), _groups(file, names)
            added, removed = sorted(other - one), sorted(one - other)
        if added or removed:
            changes.append(AccessChange(path, tuple(added), tuple(removed)))
    return (*(_pending(old, new, names) if edits_rules else ()), *changes)


def _pending(old: Snapshot, new: Snapshot, names: Names) -> Iterator[AccessChange]:
    """What an edit of the rules will do at the next `rekey`, and has not yet done to the files."""
    earlier, later = _rules(old), _rules(new)
    added: dict[str, set[Recipient]] = defaultdict(set)
    removed: dict[str, set[Recipient]] = defaultdict(set)
    for path, file in _encrypted(new, new.entries).items():
        (_, was), (config, now) = _wanted(path, earlier), _wanted(path, later)
        if now:
            added[config] |= now - was - _everyone(file)
            removed[config] |= (was - now) & _everyone(file)
    for config in sorted(it for it in added if added[it] or removed[it]):
        yield AccessChange(config, tuple(names.of(added[config])), tuple(names.of(removed[config])))


def _rules(snapshot: Snapshot) -> dict[str, rules.CreationRules]:
    """By the path of each `.sops.yaml`, the deepest first."""
    paths = [it for it in snapshot.entries if posixpath.basename(it) == rules.FILE_NAME]
    paths.sort(key=len, reverse=True)
    found = {}
    for path, raw in zip(paths, snapshot.read(paths), strict=True):
        with suppress(Unreadable):  # `check` reports it, and `rekey` refuses it.
            found[path] = rules.read(raw if isinstance(raw, bytes) else b"")
    return found


def _wanted(path: str, configs: dict[str, rules.CreationRules]) -> tuple[str, frozenset[Recipient]]:
    for config, found in configs.items():
        if path.startswith(folder := config.removesuffix(rules.FILE_NAME)):
            groups = found.recipients((amended_path(path) or path).removeprefix(folder))
            return config, frozenset().union(*groups or ())
    return "", frozenset()


def _everyone(file: sops.SopsFile) -> frozenset[Recipient]:
    return frozenset().union(*file.recipients)


def _groups(file: sops.SopsFile, names: Names) -> set[str]:
    """Says who must act together: the same people may need more or fewer of each other."""
    found = set()
    for lock in (part.metadata.lock for part in file.parts):
        groups = sorted(" or ".join(names.of(it)) for it in lock.recipients)
        several = f"{lock.threshold} of the key groups [{'], ['.join(groups)}]"
        found.add(several if len(groups) > 1 else groups[0])
    return found


def _marks(file: sops.SopsFile) -> list[object]:
    """What tells a file under another name: its nonces or, if encrypted anew, its Secrets."""
    leaves = [it for it in version_of_file(file, ()).leaves if it.ciphertext]
    claims = filter(None, map(claim_of, secrets_among(file.visible())))
    return [
        *(mark for it in leaves for mark in it.marks),
        *((it.namespace, it.name) for it in claims),
    ]


def outlived_recipients(log: Log, snapshot: Snapshot, paths: list[str]) -> Iterator[Problem]:
    history = ValueHistory(log, snapshot, (), only=paths)
    for path in paths:
        if former := history.former_holders(path):
            yield Problem(
                path,
                f"{some(history.names.of(former), 5)} is no longer a recipient, but "
                "has had its data key from git's history and can read its future values; run "
                f"`reconcile rekey {argument(path)}`",
            )


def _encrypted(snapshot: Snapshot, paths: Iterable[str]) -> dict[str, sops.SopsFile]:
    present = sorted(snapshot.entries.keys() & paths)
    contents = zip(present, snapshot.read(present), strict=True)
    files = (as_encrypted(path, raw) for path, raw in contents if isinstance(raw, bytes))
    return {file.path: file for file in files if file}
