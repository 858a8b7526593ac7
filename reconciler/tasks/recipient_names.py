"""Recipients by the names that `.sops.yaml` gives them: a YAML anchor, or a trailing comment."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from reconciler.definitions.detect import loose_text
from reconciler.model.snapshot import Snapshot
from reconciler.sops import rules

Recipient = tuple[str, str]  # Its kind and id.

# An entry with its anchor, if any. A fingerprint may hold spaces, and an SSH key has two words.
_ENTRY = re.compile(
    r"""(?:&([^\s,\[\]&]++)\s++)?["']?+"""
    r"(ssh-[\w.@-]++ [\w+/=]++|(?:[0-9A-Fa-f]{4} {1,2}){9}[0-9A-Fa-f]{4}|[^\s,\[\]{}\"'&]++)"
)
_SHORTEST_ID = 16
_LONGEST_NAME = 60


class Names:
    def __init__(self) -> None:
        self._by_id: dict[str, str] = {}
        self._ids: dict[str, set[str]] = defaultdict(set)  # All that have had a name, in any case.

    def learn(self, raw: bytes) -> None:
        """Takes the names of one version of a `.sops.yaml`. Later versions win."""
        anchors: dict[str, str] = {}
        comments: dict[str, str] = {}
        for line in loose_text(raw).splitlines():
            code, _, comment = f" {line}".partition(" #")
            entries = [it for it in _ENTRY.findall(code) if len(it[1]) >= _SHORTEST_ID]
            entries = [(anchor, _plain(it)) for anchor, it in entries if not it.endswith(":")]
            anchors |= {key: anchor for anchor, key in entries if anchor}
            if len(entries) == 1 and comment.strip():
                comments[entries[0][1]] = comment.strip()
        for key, name in (comments | anchors).items():
            self._by_id[key] = name[:_LONGEST_NAME]
            self._ids[name[:_LONGEST_NAME].casefold()].add(key)

    def learn_from(self, snapshot: Snapshot) -> None:
        paths = [it for it in snapshot.entries if posixpath.basename(it) == rules.FILE_NAME]
        for raw in snapshot.read(paths):
            self.learn(raw if isinstance(raw, bytes) else b"")

    def of(self, recipients: Iterable[Recipient]) -> list[str]:
        """A name that two keys have had comes with the key, so that none passes for another."""
        return sorted(
            key if not name else name if len(self._ids[name.casefold()]) == 1 else f"{name} ({key})"
            for _, key in recipients
            for name in [self._by_id.get(_plain(key))]
        )

    def find(self, text: str, among: Collection[Recipient]) -> set[Recipient]:
        """The recipients that have this id, or have ever had this name."""
        return {
            it
            for it in among
            if _is_id_of(_plain(text), it)
            or _plain(it[1]) in self._ids.get(text.strip().casefold(), ())
            or text in self.of([it])
        }


def _is_id_of(text: str, recipient: Recipient) -> bool:
    """A PGP key's id is the end of its fingerprint, and a file may have either."""
    short, long = sorted((text, _plain(recipient[1])), key=len)
    is_pgp = recipient[0] == "pgp" and len(short) >= _SHORTEST_ID
    return long.endswith(short.removeprefix("0x")) if is_pgp else short == long


def _plain(key: str) -> str:
    words = key.split()
    return "".join(words[:2] if key.startswith("ssh-") else words).lower()
