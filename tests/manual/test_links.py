import re
from itertools import pairwise
from os.path import normpath
from pathlib import PurePath

from tests.manual.pages import PAGES, ROOT, fenced, spans, tokens


def anchors(page):
    headings = (text for it, text in pairwise(tokens(page)) if it.type == "heading_open")
    titles = ("".join(part.content for part in it.children) for it in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = normpath(PurePath(page).parent / path) if path else page
    return (ROOT / target).exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    links = [
        (page, link)
        for page in PAGES
        for it in tokens(page)
        if (link := it.attrGet("href") or it.attrGet("src")) and "://" not in link
    ]
    assert links
    assert [it for it in links if not leads_somewhere(*it)] == []


def test_every_make_target_that_is_named_exists():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    code = "\n".join(text for page in PAGES for text in spans(page) + fenced(page, "sh"))
    assert set(re.findall(r"^make ([a-z-]+)", code, re.M)) <= set(targets)
