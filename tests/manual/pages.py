"""The manual, parsed as a git host would parse it."""

from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(str(it.relative_to(ROOT)) for it in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def tokens(page):
    """Blocks, each followed by what is inside it."""
    blocks = MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())
    return [it for block in blocks for it in (block, *(block.children or ()))]


def fenced(page, language):
    return [it.content for it in tokens(page) if it.type == "fence" and it.info == language]


def spans(page):
    return [it.content for it in tokens(page) if it.type == "code_inline"]
