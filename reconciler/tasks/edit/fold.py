"""`fold`: moves every amendment into its file."""

from dataclasses import dataclass, field

from reconciler.definitions.catalog import Catalog
from reconciler.model.errors import Problem, Unreadable
from reconciler.report.document import VERSION, Document, problems_to_document
from reconciler.report.outline import Fact, Outline, notices
from reconciler.report.wording import count
from reconciler.tasks.check.amendments import orphan_problems
from reconciler.tasks.coverage import reader_of
from reconciler.tasks.edit.file_edits import FileEditor
from reconciler.tasks.edit.writes import Refused, Workspace


@dataclass(slots=True)
class Folded:
    files: dict[str, list[str]] = field(default_factory=dict)  # Each with its amendments.
    problems: list[Problem] = field(default_factory=list)


def fold(catalog: Catalog, workspace: Workspace) -> Folded:
    """A file with a problem is left as it is, and stops no other."""
    result = Folded()
    for path in catalog.files.amendments.amended:
        try:
            if catalog.with_own_keys and not reader_of(catalog, path):
                # With other keys than its team's, a copy of another's amendment would be opened.
                raise Unreadable(
                    "no layer reads it, so it is not known whose keys may open its amendments; "
                    "list it in a layer, or delete them"
                )
            edit = FileEditor(catalog, workspace.top, path).fold()
            workspace.write(catalog.snapshot, edit.writes)
        except Unreadable as error:
            result.problems.append(Problem(path, str(error)))
        except Refused as error:
            result.problems.append(Problem(None, str(error)))
        else:
            result.files[path] = edit.folded
    result.problems += orphan_problems(catalog.files)
    return result


def to_document(result: Folded) -> Document:
    return {
        "version": VERSION,
        "folded": [{"file": path, "amendments": it} for path, it in result.files.items()],
        "problems": problems_to_document(result.problems),
    }


def to_outline(result: Folded) -> Outline:
    facts = [
        Fact("Folded", f"{count(len(it), 'amendment')} into {path}")
        for path, it in result.files.items()
    ]
    if not facts and not result.problems:
        facts = [Fact("Folded", "nothing, because there are no amendments")]
    return [facts, notices(result.problems, ())]
