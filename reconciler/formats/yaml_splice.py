"""Sets text values in one mapping of a YAML file, and leaves every other character as it is."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml


def set_values(text: str, path: Sequence[str | int], values: Mapping[str, str]) -> str:
    """`path` leads to a mapping in the first document. Check the limits on `text` first."""
    node: Any = next(yaml.compose_all(text, yaml.CSafeLoader))
    for step in path:
        node = node.value[step] if isinstance(step, int) else _entries(node)[step]
    entries, first = _entries(node), node.value[0][0].start_mark
    newline = "\r\n" if "\r\n" in text else "\n"
    edits = []
    for key, value in values.items():
        if old := entries.get(key):
            start, end = old.start_mark.index, old.end_mark.index
            space = " " * (start == end)  # An empty value starts right after its colon.
            after = newline * (text[end - 1] == "\n")  # A block scalar includes its line break.
            edits.append((start, end, space + json.dumps(value) + after))
        elif node.flow_style:
            edits.append((first.index, first.index, f"{json.dumps(key)}: {json.dumps(value)}, "))
        else:
            line = f"{key}: {json.dumps(value)}{newline}{' ' * first.column}"
            edits.append((first.index, first.index, line))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _entries(node: Any) -> dict[str, Any]:
    return {key.value: value for key, value in node.value}
