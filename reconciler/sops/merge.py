"""Merges two versions of a SOPS file key by key, in memory."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from reconciler.formats import yaml_edit
from reconciler.formats.yaml_edit import Address, Comments, same
from reconciler.model.errors import Unreadable
from reconciler.sops import layout
from reconciler.sops.editor import Editor
from reconciler.sops.leaves import Encrypted, places, version_of
from reconciler.sops.selection import RULE_NAMES
from reconciler.sops.values import ENVELOPE, Cipher
from reconciler.sops.wording import shown

_MISSING: Any = object()
_SECTIONS = ("data", "stringData")


class Merged(NamedTuple):
    content: bytes  # A valid file. Where there is a conflict, it has our side.
    conflicts: list[str]


def merge(base: Editor | None, ours: Editor, theirs: Editor) -> Merged:
    """`base` is None if both sides added the file. Raises `Unreadable` if it cannot be merged."""
    sides = [it for it in (base, ours, theirs) if it]
    if any(len(it.parts) > 1 for it in sides) or len({it.store for it in sides}) > 1:
        raise Unreadable("its documents were not encrypted together, in one format")
    main = _side_to_keep(base, ours, theirs)
    other = theirs if main is ours else ours
    merger = _Merger(base, ours, theirs)
    before = base.documents if base else []
    if len(ours.documents) == len(theirs.documents) == 1 >= len(before):
        identities: list[Hashable] = [0]
        first = before[0] if before else _MISSING
        documents = [merger.value(first, ours.documents[0], theirs.documents[0], ())]
    else:
        old, mine, yours = _matched(before, ours.documents, theirs.documents)
        merged = merger.mapping(old, mine, yours, ())
        identities = list(_ordered(merged, _by_identity(main.documents)))
        documents = [merged[it] for it in identities]
    if not any(documents):
        raise Unreadable("the two sides remove all of its documents")
    comments = _merged_comments(base, main, other, identities)
    if identities != [0]:
        texts = _texts(other, main) | _texts(main, main)
        main.replace_text(yaml_edit.join(texts[it] for it in identities))
    own = main.documents if identities == [0] else map(_by_identity(main.documents).get, identities)
    main.documents, main.comments = list(map(_ordered, documents, own)), comments
    return Merged(main.save(), merger.conflicts)


def _side_to_keep(base: Editor | None, ours: Editor, theirs: Editor) -> Editor:
    """Returns the side whose sops block the result gets. No side's rekeying may be undone."""

    def access(side: Editor) -> object:
        lock, block = side.parts[0].metadata.lock, side.parts[0].block
        options = [block.get(it) or None for it in (*RULE_NAMES, "mac_only_encrypted")]
        return set(lock.recipients), lock.threshold, options

    def has_new_key(side: Editor) -> bool:
        return base is None or side.parts[0].data_key != base.parts[0].data_key

    if access(ours) == access(theirs):
        return ours if has_new_key(ours) or not has_new_key(theirs) else theirs
    if base is None or access(base) not in (access(ours), access(theirs)):
        raise Unreadable("both sides changed its recipients or its rule; rekey one side to match")
    main, other = (theirs, ours) if access(base) == access(ours) else (ours, theirs)
    if has_new_key(other) and not has_new_key(main):
        main.rotate()
    return main


class _Merger:
    def __init__(self, base: Editor | None, ours: Editor, theirs: Editor) -> None:
        self.conflicts: list[str] = []
        self._keeps_key = [
            base is not None and it.parts[0].data_key == base.parts[0].data_key
            for it in (ours, theirs)
        ]

    def value(self, base: Any, ours: Any, theirs: Any, place: tuple[Hashable, ...]) -> Any:
        if isinstance(ours, dict) and isinstance(theirs, dict):
            return self.mapping(base if isinstance(base, dict) else {}, ours, theirs, place)
        if _equal(ours, theirs) or _is_untouched(base, theirs, self._keeps_key[1]):
            return ours
        if _is_untouched(base, ours, self._keeps_key[0]):
            return theirs
        lists: list[Any] = [[] if base is _MISSING else base, ours, theirs]
        if all(isinstance(it, list) and all(map(_identity, it)) for it in lists):
            base, ours, theirs = _matched(*lists)
            return list(self.mapping(base, ours, theirs, place).values())
        self._conflict(place)
        return ours

    def mapping(
        self, base: Any, ours: Any, theirs: Any, place: tuple[Hashable, ...]
    ) -> dict[Any, Any]:
        merged = {
            key: self.value(
                base.get(key, _MISSING),
                ours.get(key, _MISSING),
                theirs.get(key, _MISSING),
                (*place, key),
            )
            for key in {**ours, **theirs}
        }
        merged = {key: value for key, value in merged.items() if value is not _MISSING}
        # To Kubernetes, a key under `data` and under `stringData` is the same key.
        old, mine, yours, result = map(_sections_by_key, (base, ours, theirs, merged))
        for key, sections in result.items():
            own, other = mine.get(key, []), yours.get(key, [])
            if own != other and old.get(key, []) not in (own, other):
                self._conflict((*place, key))
                for section in set(sections).difference(own):
                    merged[section] = {k: v for k, v in merged[section].items() if k != key}
        return merged

    def _conflict(self, place: tuple[Hashable, ...]) -> None:
        names = (_title(it) if isinstance(it, tuple) else f"{it}." for it in place)
        self.conflicts.append(shown("".join(names).rstrip(". :")))


def _is_untouched(base: Any, value: Any, keeps_data_key: bool) -> bool:
    """A value that was set back to the old one is a change: it may have undone an amendment."""
    if keeps_data_key and isinstance(base, Encrypted) and isinstance(value, Encrypted):
        return base == value and version_of(base.ciphertext) == version_of(value.ciphertext)
    return _equal(base, value)


def _equal(first: Any, second: Any) -> bool:
    return same(_ordered(first, second), second)


def _sections_by_key(mapping: dict[Any, Any]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for section in _SECTIONS:
        for key in it if isinstance(it := mapping.get(section), dict) else ():
            found.setdefault(key, []).append(section)
    return found


def _identity(document: Any) -> tuple[Hashable, ...]:
    metadata = document.get("metadata") if isinstance(document, dict) else None
    if not isinstance(metadata, dict):
        return ()
    fields = (document.get("kind"), metadata.get("namespace"), metadata.get("name"))
    return tuple(it if isinstance(it, Encrypted) else str(it or "") for it in fields)


def _title(identity: tuple[Any, ...]) -> str:
    names = [it for it in identity[1:-1] if it and isinstance(it, str)]
    return f"{'/'.join(names) or 'a document'}: "


def _by_identity(documents: list[Any]) -> dict[Hashable, Any]:
    """Objects are matched by kind, namespace and name, and those that share all by their order."""
    found: dict[Hashable, Any] = {}
    counts: dict[Hashable, int] = {}
    for document in filter(None, documents):
        identity = _identity(document)
        counts[identity] = counts.get(identity, 0) + 1
        found[*identity, counts[identity]] = document
    return found


def _matched(*sides: list[Any]) -> list[dict[Hashable, Any]]:
    """Raises if objects of one name may have changed places, as when one cluster's is removed."""
    found: list[Any] = list(map(_by_identity, sides))
    repeated = {name[:-1] for side in found for name in side if name[-1] > 1 and name[:-1]}
    for name in (name for side in found for name in side if name[:-1] in repeated):
        first, *others = (side[name]["metadata"] for side in found if name in side)
        if not all(_equal(first, it) for it in others):
            raise Unreadable(
                "several of its objects have one name, and one side changed their order or metadata"
            )
    return found


def _ordered(node: Any, model: Any) -> Any:
    """Returns `node` with its keys in the order of `model`, and the others after them."""
    if isinstance(node, dict) and isinstance(model, dict):
        return {key: _ordered(node[key], model.get(key)) for key in model | node if key in node}
    if isinstance(node, list) and isinstance(model, list):
        return [*map(_ordered, node, model), *node[len(model) :]]
    return node


def _texts(side: Editor, main: Editor) -> dict[Hashable, str]:
    """Returns the text of each document, with its comments encrypted for the result."""
    text = side.text if side is main else side.text_for(main)
    texts = [it for it, tree in zip(yaml_edit.split(text), side.documents, strict=True) if tree]
    return dict(zip(_by_identity(side.documents), texts, strict=True))


def _merged_comments(
    base: Editor | None, main: Editor, other: Editor, identities: list[Hashable]
) -> dict[Address, Comments]:
    """Returns the comments that `other` changed. Where both sides did, both sets of lines stay."""
    old, kept, new = (dict(_comments(it, main, identities)) for it in (base, main, other))
    changes = {}
    for address, lines in new.items():
        before, own = old.get(address, {}), kept.get(address, {})
        if list(lines) != list(before):
            chosen = {it: line for it, line in own.items() if it in lines or it not in before}
            chosen |= {it: line for it, line in lines.items() if it not in before and it not in own}
            above = tuple(line for (is_beside, _), line in chosen.items() if not is_beside)
            beside = [line for (is_beside, _), line in chosen.items() if is_beside]
            changes[address] = Comments((*above, *beside[1:]), "".join(beside[:1]))
    return changes


def _comments(
    side: Editor | None, main: Editor, identities: list[Hashable]
) -> Iterator[tuple[Address, dict[tuple[bool, bytes], str]]]:
    """Yields each address in the result, with its comments by their decrypted text."""
    if side is None:
        return
    cipher, containers = Cipher(main.parts[0].data_key), places(side.documents)
    own = [at for at, it in enumerate(side.documents) if it]
    names = [0] if identities == [0] else list(_by_identity(side.documents))
    moved = {
        at: identities.index(it) for at, it in zip(own, names, strict=False) if it in identities
    }

    def readable(comment: str) -> bytes:
        envelope = ENVELOPE.search(comment)
        opened = (cipher.open(envelope, it) for it in containers) if envelope else ()
        return next((it for it in opened if it is not None), comment.encode())

    for address, found in layout.comments(side.store, side.text_for(main)).items():
        if not address or address[0] in moved:
            lines = [
                *((False, it) for it in found.above),
                *[(True, found.beside)] * bool(found.beside),
            ]
            target = (moved[int(address[0])], *address[1:]) if address else ()
            yield target, {(is_beside, readable(line)): line for is_beside, line in lines}
