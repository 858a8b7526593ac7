"""Changes values and comments in YAML text, and leaves all other lines as they were written.

Text must have LF line endings and be valid for `formats.yaml.compose`, which checks the limits.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from yaml import events
from yaml._yaml import CParser

from reconciler.formats.yaml import compose
from reconciler.formats.yaml_print import block, inline
from reconciler.model.errors import Unreadable

Address = tuple[str | int, ...]
"""A document's position, then the keys and list positions that lead to a value."""


class Comments(NamedTuple):
    """The comments of one mapping entry, each starting with its `#`."""

    above: tuple[str, ...] = ()
    beside: str = ""


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(slots=True)
class _Node:
    start: int
    end: int
    flow: bool = False
    keys: dict[str, "_Node"] = field(default_factory=dict)
    children: dict[Any, "_Node"] = field(default_factory=dict)  # By key, or by list position.


def rewrite(text: str, documents: Sequence[object], indent: int | None = None) -> str:
    """Returns `text` changed so that it holds `documents`, of which it must have as many."""
    text = _terminated(text)
    roots = [root for _, root in _documents(text)]
    differ = _Differ(text, indent or _indent_of(text, roots))
    edits: list[_Edit] = []
    for root, old, new in zip(roots, compose(text), documents, strict=True):
        edits += differ.value(root, old, new, in_flow=False)
    result = _applied(text, edits)
    if not same(compose(result), list(documents)):
        raise Unreadable("cannot be edited without changing what an alias stands for; write it out")
    return result


def same(first: object, second: object) -> bool:
    """Equality that tells 1 from true, and takes the order of keys into account."""
    if isinstance(first, dict) and isinstance(second, dict):
        return list(first) == list(second) and all(same(first[it], second[it]) for it in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, bool) != isinstance(second, bool):
        return False
    return first == second or (first != first and second != second)  # NaN differs from itself.


def split(text: str) -> list[str]:
    """Returns the text of each document."""
    text = _terminated(text)
    starts = [start for start, _ in _documents(text)][1:]
    return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]


def join(documents: Iterable[str]) -> str:
    """The inverse of `split`, for documents in any order and from any file."""
    pieces: list[str] = []
    for text in documents:
        needs_marker = pieces and "\n---" not in f"\n{text}"
        pieces.append(f"---\n{text}" if needs_marker else text)
    return "".join(pieces)


def comments(text: str) -> dict[Address, Comments]:
    """Returns the comments of each entry of a block mapping. Those at the very end are at `()`."""
    text = _terminated(text)
    return {
        address: Comments(
            tuple(filter(None, map(str.strip, text[above.start : above.end].split("\n")))),
            text[beside.start : beside.end].strip(),
        )
        for address, above, beside in _comment_spans(text)
    }


def with_comments(text: str, wanted: Mapping[Address, Comments]) -> str:
    text, edits = _terminated(text), []
    for address, above, beside in _comment_spans(text) if wanted else ():
        if new := wanted.get(address):
            edits.append(above._replace(text="".join(f"{above.text}{it}\n" for it in new.above)))
            edits.append(beside._replace(text=new.beside and f" {new.beside}"))
    return _applied(text, edits)


class _Differ:
    def __init__(self, text: str, indent: int) -> None:
        self._text, self._indent = text, indent

    def value(self, node: _Node, old: Any, new: Any, *, in_flow: bool) -> list[_Edit]:
        """The edits for a document, a list item or any value inside brackets."""
        if (edits := self._within(node, old, new, in_flow)) is not None:
            return edits
        if in_flow or node.flow:
            return [_Edit(node.start, node.end, inline(new, in_flow=True))]
        printed = block(new, _column(self._text, node.start), self._indent)
        return [_Edit(node.start, _line_end(self._text, node.end), printed)]

    def _within(self, node: _Node, old: Any, new: Any, in_flow: bool) -> list[_Edit] | None:
        """None if the value must be printed anew."""
        if same(old, new):
            return []
        if isinstance(old, dict) and isinstance(new, dict) and node.children and new:
            return self._mapping(node, old, new)
        if isinstance(old, list) and isinstance(new, list) and 0 < len(node.children) <= len(new):
            return self._sequence(node, old, new)
        if isinstance(old, list) and isinstance(new, list) and new and not node.flow:
            return self._without_items(node, old, new)
        written = self._text[node.start : node.end]
        if written and "\n" not in written and not isinstance(new, dict | list):
            return [_Edit(node.start, node.end, inline(new, in_flow=in_flow))]
        return None

    def _mapping(self, node: _Node, old: dict[str, Any], new: dict[str, Any]) -> list[_Edit] | None:
        text, first = self._text, next(iter(node.keys.values()))
        if node.flow:
            if list(old) != list(new):
                return None
            changes = (self.value(node.children[it], old[it], new[it], in_flow=True) for it in old)
            return [edit for edits in changes for edit in edits]
        column = _column(text, first.start)
        shares_line = text[first.start - column : first.start].strip()  # As in `- key: value`.
        reordered = [it for it in old if it in new] != [it for it in new if it in old]
        if reordered or (shares_line and next(iter(old)) != next(iter(new))):
            return None
        edits = [
            _Edit(node.keys[key].start - column, _line_end(text, node.children[key].end), "")
            for key in old
            if key not in new
        ]
        position = first.start - column
        for key, value in new.items():
            if key not in old:
                printed = block({key: value}, column, self._indent)
                edits.append(_Edit(position, position, " " * column + printed))
                continue
            child = node.children[key]
            position = _line_end(text, child.end)
            if (within := self._within(child, old[key], value, in_flow=False)) is None:
                printed = block({key: value}, column, self._indent)
                within = [_Edit(node.keys[key].start, position, printed)]
            edits += within
        return edits

    def _without_items(self, node: _Node, old: list[Any], new: list[Any]) -> list[_Edit] | None:
        edits, kept = [], 0
        for at, child in node.children.items():
            line = child.start - _column(self._text, child.start)
            if kept < len(new) and same(old[at], new[kept]):
                kept += 1
            elif self._text[line : child.start].strip() == "-":
                edits.append(_Edit(line, _line_end(self._text, child.end), ""))
            else:
                return None
        return edits if kept == len(new) else None

    def _sequence(self, node: _Node, old: list[Any], new: list[Any]) -> list[_Edit]:
        edits = [
            edit
            for at, child in node.children.items()
            for edit in self.value(child, old[at], new[at], in_flow=node.flow)
        ]
        last, added = node.children[len(old) - 1], new[len(old) :]
        if added and node.flow:
            printed = "".join(f", {inline(item, in_flow=True)}" for item in added)
            edits.append(_Edit(last.end, last.end, printed))
        elif added:
            column, end = _column(self._text, node.start), _line_end(self._text, last.end)
            edits.append(_Edit(end, end, " " * column + block(added, column, self._indent)))
        return edits


def _documents(text: str) -> list[tuple[int, _Node]]:
    """Where each document starts, and its top node."""
    parser: Any = CParser(text)

    def read(event: Any) -> _Node:
        node = _Node(event.start_mark.index, event.end_mark.index)
        if not isinstance(event, events.CollectionStartEvent):
            return node
        node.flow = bool(event.flow_style)
        while not parser.check_event(events.MappingEndEvent, events.SequenceEndEvent):
            inner = parser.get_event()
            key: Any = len(node.children)
            if isinstance(event, events.MappingStartEvent):
                key = getattr(inner, "value", key)
                node.keys[key] = read(inner)
                inner = parser.get_event()
            node.children[key] = read(inner)
            node.end = node.children[key].end
        closing = parser.get_event()
        if node.flow:
            node.end = closing.end_mark.index
        return node

    found = []
    while type(event := parser.get_event()) is not events.StreamEndEvent:
        if type(event) is events.DocumentStartEvent:
            start: Any = event.start_mark
            found.append((start.index, read(parser.get_event())))
    return found


def _comment_spans(text: str) -> Iterator[tuple[Address, _Edit, _Edit]]:
    """Where each entry's comments are, or would be. The first span's text is their margin."""
    done = 0  # The end of the last value: a line of a block scalar may look like a comment.

    def above(line: int) -> int:
        while line > done:
            previous = text.rfind("\n", 0, line - 1) + 1
            if previous < done or text[previous:line].strip()[:1] not in ("", "#"):
                break
            line = previous
        return line

    def walk(node: _Node, address: Address) -> Iterator[tuple[Address, _Edit, _Edit]]:
        nonlocal done
        for name, child in () if node.flow else node.children.items():
            if key := node.keys.get(name):
                margin = text[key.start - _column(text, key.start) : key.start]
                line, end = key.start - len(margin), text.index("\n", key.end)
                after = text[child.end if child.end <= end else key.end : end]
                length = len(after) - len(after.partition(" #")[0].rstrip())
                start = line if margin.strip() else above(line)
                margin = " " * len(margin)
                yield (*address, name), _Edit(start, line, margin), _Edit(end - length, end, "")
            yield from walk(child, (*address, name))
        done = max(done, node.end)

    for position, (_, root) in enumerate(_documents(text)):
        yield from walk(root, (position,))
    yield (), _Edit(above(len(text)), len(text), ""), _Edit(len(text), len(text), "")


def _indent_of(text: str, roots: Iterable[_Node]) -> int:
    for root in roots:
        for child in root.children.values():
            if child.keys and not child.flow:
                return max(_column(text, child.start) - _column(text, root.start), 2)
    return 2


def _applied(text: str, edits: Iterable[_Edit]) -> str:
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[done:start], new]
        done = end
    return "".join(pieces) + text[done:]


def _terminated(text: str) -> str:
    return text if text.endswith("\n") else f"{text}\n"


def _column(text: str, position: int) -> int:
    return position - text.rfind("\n", 0, position) - 1


def _line_end(text: str, position: int) -> int:
    return text.index("\n", position - 1) + 1
