"""The output of `check`, `explain` and `import`: nested facts, as text or Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from reconciler.model.errors import Problem
from reconciler.report.markdown import code_span
from reconciler.report.text import NOTICE_STYLES, Line, write_lines

_TEXT_LENGTH = 2_000


class Fact(NamedTuple):
    label: str  # Our own words.
    text: str = ""  # May hold users' text.
    below: Sequence["Fact"] = ()


Outline = Sequence[Sequence[Fact]]  # In paragraphs.


def notices(problems: Iterable[Problem], warnings: Iterable[Problem]) -> list[Fact]:
    return [
        *(Fact("Problem", str(problem)) for problem in problems),
        *(Fact("Warning", str(warning)) for warning in warnings),
    ]


def write_outline(outline: Outline, stream: TextIO) -> None:
    lines: list[Line] = []
    for paragraph in filter(None, outline):
        if lines:
            lines.append([])
        for depth, fact in _flat(paragraph, 0):
            style = NOTICE_STYLES.get(fact.label.lower(), "dim" if depth else "bold")
            label = "  " * depth + f"{fact.label}:"
            lines.append([(label, style), (fact.text and f" {fact.text}", "none")])
    write_lines(lines, stream)


def outline_to_markdown(outline: Outline) -> str:
    return "".join(
        f"{'  ' * depth}- **{fact.label}**"
        f"{fact.text and ' ' + code_span(fact.text, _TEXT_LENGTH)}\n"
        for paragraph in outline
        for depth, fact in _flat(paragraph, 0)
    )


def _flat(facts: Sequence[Fact], depth: int) -> Iterator[tuple[int, Fact]]:
    for fact in facts:
        yield depth, fact
        yield from _flat(fact.below, depth + 1)
