"""YAML, read as go-yaml v3 reads it and within the limits.

Trees are built from libyaml's events: its own composer recurses in C, and would crash on a deep
file before any limit could be checked. Mapping keys are always the text that was written.
"""

from typing import Any, NamedTuple

from yaml import MarkedYAMLError
from yaml._yaml import CParser
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
    StreamEndEvent,
)
from yaml.reader import ReaderError

from reconciler.formats.scalars import (
    TAG_PREFIX,
    TYPED_STARTS,
    Timestamp,
    resolve_plain,
    resolve_tagged,
)
from reconciler.formats.text import decode
from reconciler.model import limits
from reconciler.model.errors import Unreadable

TOO_DEEP = f"nested more than {limits.YAML_DEPTH} levels deep; flatten it"
TOO_MANY = f"more than {limits.YAML_NODES:,} keys and values; split the file"


class _MergeKey(str):
    __slots__ = ()

    def __reduce__(self) -> str:
        return "MERGE"  # It is compared by identity.


MERGE = _MergeKey("<<")
"""The key `<<` where it asks for a merge. Tell it from a quoted "<<" with `is`."""


class _Anchor(NamedTuple):
    value: object
    nodes: int
    characters: int
    height: int


def load_documents(raw: bytes, *, last_key_wins: bool = False) -> list[object]:
    """Parses a file into plain values, one for each document. An empty document is None."""
    return [flatten(document) for document in compose(decode(raw), last_key_wins=last_key_wins)]


def compose(text: str, *, last_key_wins: bool = False) -> list[Any]:
    """Parses documents, keeping `MERGE` keys and `Timestamp`s. Aliases share their objects."""
    try:
        return _Composer(text, last_key_wins).read()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Unreadable(
            f"line {line}: not valid YAML (a control character); remove or escape it"
        ) from None
    except UnicodeDecodeError:
        raise Unreadable("not valid YAML (a tag that is not UTF-8); remove the tag") from None


def flatten(node: object) -> object:
    """A copy of a composed tree in plain values, with its merges applied."""
    if isinstance(node, dict):
        return apply_merge({key: flatten(value) for key, value in node.items()})
    if isinstance(node, list):
        return [flatten(item) for item in node]
    return str(node) if type(node) is Timestamp else node


def apply_merge(mapping: dict[str, Any]) -> dict[str, Any]:
    """Resolves the merge key. The mapping's own entries win, then those of earlier sources."""
    if MERGE not in mapping or not any(key is MERGE for key in mapping):
        return mapping
    sources = mapping.pop(MERGE)
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise Unreadable("a merge key (<<) holds no mapping; give it one, or a list of them")
        for key, value in source.items():
            mapping.setdefault(key, value)
    return mapping


def top_level_spans(text: str, key: str) -> list[tuple[int, int, int]]:
    """Returns the start, end and column of each document's mapping under `key`."""
    parser: Any = CParser(text)
    spans, depth, position, wanted = [], 0, 0, False
    start = column = end = 0
    while type(event := parser.get_event()) is not StreamEndEvent:
        if type(event) is DocumentStartEvent:
            position, wanted = 0, False
        if depth == 1 and not isinstance(event, MappingEndEvent | SequenceEndEvent):
            if position % 2 == 0:
                wanted = type(event) is ScalarEvent and event.value == key
            start, column, position = event.start_mark.index, event.start_mark.column, position + 1
        if event.end_mark.index > event.start_mark.index:  # The end of a block has no width.
            end = event.end_mark.index
        if isinstance(event, MappingStartEvent | SequenceStartEvent):
            depth += 1
        elif isinstance(event, MappingEndEvent | SequenceEndEvent):
            depth -= 1
            if depth == 1 and wanted and type(event) is MappingEndEvent:
                spans.append((start, end, column))
    return spans


class _Composer:
    __slots__ = ("anchors", "copied", "deepest", "last_key_wins", "next_event", "nodes", "parser")

    def __init__(self, text: str, last_key_wins: bool = False) -> None:
        self.last_key_wins = last_key_wins
        self.parser: Any = CParser(text)
        self.next_event = self.parser.get_event
        self.anchors: dict[str, _Anchor | None] = {}
        self.nodes = 0
        self.copied = 0  # Characters that aliases have added.
        self.deepest = 0  # The deepest level reached inside the innermost open anchor.

    def read(self) -> list[Any]:
        documents = []
        while type(event := self.next_event()) is not StreamEndEvent:
            if type(event) is DocumentStartEvent:
                documents.append(self._node(self.next_event(), 0))
        return documents

    def _node(self, event: Any, depth: int) -> object:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event, depth)
        if event.anchor is not None:
            return self._anchored(event, depth)
        self.nodes += 1
        if self.nodes > limits.YAML_NODES:
            raise _error(event, TOO_MANY)
        if kind is ScalarEvent:
            return _scalar(event)
        if depth >= self.deepest:
            self._reach(event, depth + 1)
        if kind is MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(event := self.next_event()) is not SequenceEndEvent:
            items.append(self._node(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, object]:
        mapping: dict[str, object] = {}
        next_event = self.next_event
        while type(event := next_event()) is not MappingEndEvent:
            if type(event) is ScalarEvent and event.anchor is None and event.value != "<<":
                key = event.value
            else:
                key = self._unusual_key(event, depth)
            if key in mapping and not self.last_key_wins:
                raise _error(event, "a key appears twice in one mapping; remove one of them")
            self.nodes += 1
            mapping[key] = self._node(next_event(), depth)
        return mapping

    def _unusual_key(self, event: Any, depth: int) -> str:
        value = self._node(event, depth)
        if type(event) is ScalarEvent:
            merges = event.tag == TAG_PREFIX + "merge" or not (event.tag or event.style)
            value = MERGE if merges and event.value == "<<" else event.value
        if not isinstance(value, str):
            raise _error(event, "a key is not text; put quotes around anything with { or [ in it")
        return value

    def _anchored(self, event: Any, depth: int) -> object:
        name, event.anchor = event.anchor, None
        nodes, copied, deepest = self.nodes, self.copied, self.deepest
        self.anchors[name], self.deepest = None, depth
        value = self._node(event, depth)
        following = self.parser.peek_event()
        size = following.start_mark.index - event.start_mark.index + self.copied - copied
        self.anchors[name] = _Anchor(value, self.nodes - nodes, size, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return value

    def _alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self.anchors:
            raise _error(event, "an alias has no anchor; put quotes around text that starts with *")
        anchor = self.anchors[event.anchor]
        if anchor is None:
            raise _error(event, "an alias is inside its own anchor; write the value out")
        self.nodes += anchor.nodes
        self.copied += anchor.characters
        if self.nodes > limits.YAML_NODES or self.copied > limits.FILE_BYTES:
            raise _error(
                event,
                f"aliases expand to more than {limits.YAML_NODES:,} keys and values or "
                f"{limits.FILE_BYTES // limits.MIB} MiB; use fewer of them",
            )
        self._reach(event, depth + anchor.height)
        return anchor.value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > limits.YAML_DEPTH:
            raise _error(event, TOO_DEEP)
        self.deepest = max(self.deepest, depth)


def _scalar(event: Any) -> object:
    text = event.value
    if event.tag is None or event.tag == "!":
        return text if event.style or text[:1] not in TYPED_STARTS else resolve_plain(text)
    try:
        return resolve_tagged(event.tag, text)
    except ValueError:
        raise _error(event, "a value does not fit its !! tag; remove the tag") from None


def _error(event: Any, message: str) -> Unreadable:
    return Unreadable(f"line {event.start_mark.line + 1}: {message}")


def _syntax_error(error: MarkedYAMLError, text: str) -> Unreadable:
    if (conflict := f"\n{text}".find("\n<<<<<<< ")) >= 0:
        line = text.count("\n", 0, conflict) + 1
        return Unreadable(f"line {line}: contains git's conflict markers; finish the merge")
    # libyaml's descriptions are constants: unlike PyYAML's own, they quote nothing.
    mark = error.problem_mark
    if error.context_mark and "scanning" in (error.context or ""):
        mark = error.context_mark
    line = mark.line + 1 if mark else 1
    cause = " ".join(filter(None, [error.problem, error.context]))
    if "nesting depth" in cause:  # Its scanner reads ahead, and may meet its own limit first.
        return Unreadable(f"line {line}: {TOO_DEEP}")
    return Unreadable(
        f"line {line}: not valid YAML ({cause}); "
        "check the indentation and quotes there, and use no tabs"
    )
