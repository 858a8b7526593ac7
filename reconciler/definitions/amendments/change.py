"""A change to one key, and where that key is in a file's documents."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reconciler.definitions.detect import ENVELOPE, SECTIONS
from reconciler.model.errors import Unreadable
from reconciler.model.marks import PREFIX
from reconciler.sops.leaves import Encrypted


class Slot(NamedTuple):
    """A key of a Secret manifest, a name in a dotenv file, or `data` in a binary file."""

    key: str
    secret: str = ""  # NAMESPACE/NAME as the manifest has them, before kustomize changes them.
    section: str = ""  # Of a manifest: where a new value goes.

    def read(self, documents: Sequence[object]) -> object:
        """Returns the value as the documents hold it, or None."""
        mappings = self._mappings(self._holder(documents))
        return next((it[self.key] for it in reversed(mappings) if self.key in it), None)

    def write(self, documents: Sequence[object], value: object) -> None:
        """Changes the documents. None removes the key."""
        holder = self._holder(documents)
        if self.section and value is not None and not holder.get(self.section):
            holder[self.section] = {}
        home = holder.get(self.section) if self.section else holder
        for mapping in self._mappings(holder):
            if mapping is home and value is not None:
                mapping[self.key] = value
            else:
                mapping.pop(self.key, None)

    def size_of_others(self, documents: Sequence[object]) -> int:
        """Returns the bytes of the other keys, as far as the lengths of their ciphertexts tell."""
        holder, size = self._holder(documents), 0
        for mapping in self._mappings(holder):
            texts = [str(it) for key, it in mapping.items() if key != self.key]
            encrypted = sum(len(it.partition(",iv:")[0]) - len(ENVELOPE) for it in texts) * 3 // 4
            size += encrypted * 3 // 4 if mapping is holder.get("data") else encrypted
        return size

    def encrypted(self, content: bytes, ciphertext: str = "") -> Encrypted:
        encoded = base64.b64encode(content) if self.section == "data" else content
        return Encrypted(encoded, ciphertext=ciphertext)

    def _holder(self, documents: Sequence[object]) -> Any:
        if not self.secret:
            return documents[0]
        found = [body for name, body, _ in secrets_in(documents) if name == self.secret]
        if len(found) != 1:
            amount = "more than one" if found else "no"
            raise Unreadable(f"the file has {amount} Secret {self.secret.lstrip('/')}")
        return found[0]

    def _mappings(self, holder: Any) -> list[dict[str, object]]:
        mappings = [holder.get(it) for it in SECTIONS] if self.secret else [holder]
        return [it for it in mappings if isinstance(it, dict)]


def secrets_in(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any, tuple[str, ...]]]:
    """Yields each Secret's NAMESPACE/NAME, its mapping itself, and the keys that lead to it."""
    if isinstance(node, list | tuple):
        for item in node:
            yield from secrets_in(item, keys)
    elif isinstance(node, dict) and "items" in node:
        yield from secrets_in(node["items"], (*keys, "items"))
    elif isinstance(node, dict) and _text(node.get("kind", "Secret")) == "Secret":
        metadata = node.get("metadata")
        if isinstance(metadata, dict):
            yield _title(metadata), node, keys


def _title(metadata: dict[str, Any]) -> str:
    """One file may define a name once for each set of clusters."""
    name = f"{_text(metadata.get('namespace'))}/{_text(metadata.get('name'))}"
    annotations = metadata.get("annotations")
    clusters = annotations.get(f"{PREFIX}clusters") if isinstance(annotations, dict) else None
    is_clear = isinstance(clusters, str) and not clusters.startswith(ENVELOPE)
    return f"{name} for {clusters}" if is_clear else name


def _text(value: object) -> str:
    return (
        value.content.decode(errors="replace") if isinstance(value, Encrypted) else str(value or "")
    )
