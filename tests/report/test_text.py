import io
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.model.change import Action, NameChanges
from reconciler.model.errors import Problem
from reconciler.model.report import Report
from reconciler.report.escape import printable
from reconciler.report.text import write_text
from tests.report.samples import (
    AWKWARD,
    COMMIT,
    OLDER,
    change,
    cluster,
    held,
    report,
    saying,
    varied,
)
from tests.report.terminals import COLOUR, terminal


def text_of(subject, **options):
    stream = io.StringIO()
    write_text(subject, stream, **options)
    return stream.getvalue()


def test_a_plan_shows_all_that_happens_to_a_secret():
    assert """\
    + create    namespace app
    + create    app/api (not checked by the server)
        + key token
    ~ update    app/db (adopted)
        - key old
        + key user
        ~ key password
        + label team
        - annotation note
        ~ owner Cluster/eu-1
        ? key extra (foreign, written by kubectl-edit)
        > restart Deployment/api
    - delete    app/gone
    ! held      app/legacy (deletion-limit)
        Reason: the deletions exceed prune.max_deletions
        Remedy: check that they are meant
        To release it, run one of:
          reconcile --once --apply --allow deletion-limit
""" in text_of(varied())


def test_states_problems_and_the_foreign_key_hint_are_each_said_once():
    text = text_of(varied())
    for expected in (
        "Cluster us-1 is unreachable (at commit 91c07e55ab20)\n    timed out\n",
        "Problem: base/db.yaml: its MAC does not match (on eu-1)\n",
        "Warning: web/tls expires in 9 days (on eu-1)\n",
        "secret-reconciler/prune-keys: unknown",
    ):
        assert text.count(expected) == 1


def test_unchanged_secrets_are_only_counted_unless_there_is_more_to_say():
    assert "app/quiet" not in text_of(varied())
    assert "unchanged web/tls" in text_of(varied())
    assert "unchanged app/quiet" in text_of(varied(), verbose=True)
    assert "> restart Job/a" in text_of(report(cluster("c", change("a/b", restarts=("Job/a",)))))


@pytest.mark.parametrize(
    ("fields", "options", "closing"),
    [
        ({}, {}, "Plan: 1 to create. Nothing was written; add --apply to make these changes."),
        ({}, {"advice": False}, "Plan: 1 to create. Nothing was written."),
        ({"applied": True}, {}, "Applied: 1 created."),
        (
            {"base": OLDER},
            {},
            "Diff: 1 to create. This compares git only; no cluster was consulted.",
        ),
    ],
)
def test_the_closing_line_tells_previews_applies_and_diffs_apart(fields, options, closing):
    subject = report(cluster("eu-1", change("app/db", Action.CREATE)), **fields)
    assert text_of(subject, **options).splitlines()[-1] == closing


def test_an_unreadable_source_is_not_called_a_working_tree_without_changes():
    subject = Report(None, False, problems=(Problem(None, "no such ref"),))
    assert text_of(subject) == (
        "Preview\n\nProblem: no such ref\n\nPlan: 1 problem. Nothing was written.\n"
    )


def test_a_diff_says_what_it_cannot_know():
    unsure = change("app/db", Action.UPDATE, keys=NameChanges(possibly_changed=("password",)))
    text = text_of(report(cluster("eu-1", unsure), base=OLDER))
    assert text.startswith("Changes from 91c07e55ab20 to commit 3f2a9c1d04be\n")
    assert "~ key password (possibly changed)" in text
    assert "1 to update (1 only possibly)" in text


def test_many_holds_for_one_reason_are_said_once():
    other = replace(held("app/other"), reason="something else")
    subject = report(cluster("eu-1", other, *(held(f"app/s{n}") for n in range(1000))))
    text = text_of(subject)
    assert len(text.splitlines()) < 50
    assert "held      1,000 Secrets (deletion-limit)" in text
    assert "and 980 more" in text
    assert "something else" in text
    assert "them all, run:\n          reconcile --once --apply --allow deletion-limit\n" in text
    assert "such as app/s0, run:\n          kubectl -n app annotate secret s0 " in text
    assert text_of(subject, verbose=True).count(f"approve={COMMIT}") == 1001


def test_one_problem_of_many_files_is_said_once():
    problems = tuple(Problem(f"s{n}.yaml", "no key decrypts it") for n in range(1000))
    changes = [
        change(f"app/s{n}", Action.HELD, reason=str(problem), remedy=f"Fix {problem.file}")
        for n, problem in enumerate(problems)
    ]
    problems += (Problem("other.yaml", "is not YAML"),)
    subject = report(cluster("eu-1", *changes, problems=problems), problems=problems)
    text = text_of(subject)
    assert len(text.splitlines()) < 60
    assert text.count("no key decrypts it") == 1
    assert "Problem: each of 1,000 files: no key decrypts it\n        s0.yaml\n" in text
    assert "Problem: other.yaml: is not YAML" in text
    assert text_of(subject, verbose=True).count("no key decrypts it") == 2000


def test_deletions_are_never_abridged():
    deletions = [change(f"app/s{n}", Action.DELETE, reason="dropped") for n in range(100)]
    assert text_of(report(cluster("eu-1", *deletions))).count("- delete ") == 100


def test_users_text_forges_no_line_and_no_escape():
    expected = text_of(saying("WORD")).replace("WORD", printable(AWKWARD))
    assert text_of(saying(AWKWARD)) == expected


def test_an_ascii_stream_gets_the_whole_report():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    write_text(saying("é"), stream)
    assert stream.buffer.getvalue().decode() == text_of(saying(r"\xe9"))


@pytest.mark.parametrize(
    ("term", "no_color", "coloured"),
    [("xterm", "", True), ("xterm", "1", False), ("dumb", "", False)],
)
def test_a_terminal_gets_the_same_unwrapped_text_in_colour(monkeypatch, term, no_color, coloured):
    monkeypatch.setenv("TERM", term)
    monkeypatch.setenv("NO_COLOR", no_color)
    subject = report(cluster("[red]eu", held("app/legacy")))
    with terminal() as (stream, read_until):
        write_text(subject, stream)
        screen = read_until("Nothing was written.\r\n")
    assert COLOUR.sub("", screen) == text_of(subject)
    assert ("\x1b" in screen) == coloured


def test_piped_output_imports_no_heavy_library():
    program = """
import sys
from reconciler.model.report import Report
from reconciler.report import document, markdown, progress, text
with progress.Progress(sys.stderr) as bars:
    bars.add("Reading", 1)
text.write_text(Report(None, False), sys.stdout)
assert not {"rich", "jinja2"} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_printable_spells_out_what_it_disarms():
    assert printable("a\n\x1b[1m\x9b\u202e\udc80 é鍵\\") == r"a\n\x1b[1m\x9b\u202e\udc80 é鍵" + "\\"


@given(st.lists(st.integers(0, sys.maxunicode).map(chr)).map("".join))
def test_any_text_becomes_printable_and_stays_as_it_became(text):
    safe = printable(text)
    assert safe.isprintable()
    assert printable(safe) == safe
