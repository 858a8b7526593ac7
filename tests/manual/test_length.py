from tests.manual.pages import PAGES, ROOT


def test_the_whole_manual_stays_under_30000_words():
    words = {page: len((ROOT / page).read_text().split()) for page in PAGES}
    assert {"README.md", "CONTRIBUTING.md", "docs/guides/start.md"} <= words.keys()
    assert sum(words.values()) < 30_000, f"replace text rather than add it: {words}"
