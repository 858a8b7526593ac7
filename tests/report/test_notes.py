import io

from reconciler.model.change import Action, NameChanges
from reconciler.model.marks import OWNER_LABEL
from reconciler.model.report import Report
from reconciler.report import wording
from reconciler.report.document import to_document
from reconciler.report.outline import Fact, outline_to_markdown, write_outline
from reconciler.report.page import FleetState, render_page
from reconciler.report.page.state import RecentChange
from reconciler.report.reader import from_document
from reconciler.report.text import write_text
from tests.report.samples import AWKWARD, NOON, change, cluster, report


def test_a_reverted_edit_survives_json_and_shows_in_text_and_on_the_page():
    reverted = change("app/db", Action.UPDATE, reverted=True)
    original, stream = report(cluster("a", reverted), applied=True), io.StringIO()
    assert from_document(to_document(original)) == original
    write_text(original, stream)
    page = render_page(FleetState(original, [RecentChange(NOON, "a", reverted)]), "", NOON)
    assert "app/db (reverts an edit on the cluster)" in stream.getvalue()
    assert "reverts an edit on the cluster" in page


def test_a_release_is_not_headed_as_a_working_tree():
    def heading(labels):
        changes = cluster("a", change("app/db", Action.UPDATE, labels=labels))
        return wording.heading(Report(None, False, (changes,)))

    assert heading(NameChanges(removed=(OWNER_LABEL,))) == "Preview"
    assert heading(NameChanges(removed=("team",))) == "Preview of the working tree"


def test_users_text_stays_text_in_an_outline():
    outline, stream = [[Fact("Layer", "base", [Fact("File", AWKWARD)])]], io.StringIO()
    write_outline(outline, stream)
    markdown = outline_to_markdown(outline).splitlines()
    assert [line.isprintable() for line in stream.getvalue().split("\n")[:-1]] == [True, True]
    assert len(markdown) == 2
    assert markdown[1].startswith("  - **File** ```` ")
    assert markdown[1].endswith(" ````")
