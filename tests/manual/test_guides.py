"""The guides and the README's first Secret work as printed, and print what they show.

With REWRITE_GUIDES=1, a page whose output differs is rewritten from the run. Output with a `...`
line must be corrected by hand, since the lines that it leaves out may differ from run to run.
"""

import os

import pytest

from sandbox.guides import write_guides_script
from sandbox.process import Port
from tests.manual import walkthrough
from tests.manual.pages import PAGES

GUIDES = [it for it in PAGES if it.startswith("docs/guides/")]


@pytest.fixture
def follow(tmp_path, cluster, cluster2, workload_cluster, kubelet):
    """Follows a page. The guides keep to namespaces that no other test uses."""
    sandbox = tmp_path / ".sandbox"
    sandbox.mkdir()

    def follow(page, section=None, preamble=""):
        steps = walkthrough.steps(page, section)
        assert steps
        printed, codes = zip(*walkthrough.run(steps, sandbox, preamble), strict=True)
        outputs = list(map(walkthrough.abridged, printed, (it.output for it in steps)))
        shown, real = (
            walkthrough.masked("".join(map("{0.commands}{1}".format, steps, texts)))
            for texts in ([it.output for it in steps], outputs)
        )
        keeps_omissions = real.count("\n...\n") == shown.count("\n...\n")
        if real != shown and keeps_omissions and os.environ.get("REWRITE_GUIDES"):
            walkthrough.rewrite(page, steps, outputs)
        else:
            assert real == shown, "if the change is meant, run again with REWRITE_GUIDES=1"
        assert list(codes) == [it.exit_codes for it in steps], "".join(printed)

    with Port() as status:
        clusters = {"dev": cluster2, "staging": workload_cluster, "prod": cluster}
        write_guides_script(sandbox, clusters, status.address)
        yield follow


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_works_as_printed(follow, page):
    follow(page, preamble="source .sandbox/guides.sh")


def test_the_first_secret_of_the_readme_works_as_printed(follow):
    follow("README.md", "A first Secret")


def test_guide_returns_to_the_sandbox_before_it_deletes_anything(follow):
    follow(
        "docs/guides/start.md",
        "Start from nothing, with three environments",
        preamble="source .sandbox/guides.sh; KUBECONFIG=another-kubeconfig",
    )


def test_only_building_the_image_is_exempt_from_being_run():
    blocks = [it for page in GUIDES for it in walkthrough.blocks(page)]
    (exempt,) = (it.content for it in blocks if it.content.startswith(walkthrough.NOT_RUN))
    assert {line.split()[0] for line in exempt.splitlines()[1:]} == {"docker"}


@pytest.mark.parametrize(
    "text",
    ["```bash\nls\n```", "    ls", "- ```sh\n  ls\n  ```", "```sh\nls\n```\nOr\n\n```text\n```"],
)
def test_a_block_that_would_not_be_run_or_compared_is_refused(text, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match="would not be run"):
        walkthrough.steps(page)


def test_only_ids_keys_times_and_marked_lines_may_differ():
    shown = "at 0a28d872661b on 2026-12-25\n...\n1 updated\n"

    def matches(printed):
        return walkthrough.masked(walkthrough.abridged(printed, shown)) == walkthrough.masked(shown)

    assert matches("at 805ca979396c on 2031-01-02\nmore\n1 updated\n")
    assert not matches("at 805ca979396c on 2031-01-02\nmore\n2 updated\n")
    assert not matches("at 805ca979396c on 2031-01-02\n1 updated\nmore\n")
