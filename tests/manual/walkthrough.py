"""Runs the commands of a page in bash, and compares what they print with what the page shows.

A `sh` block is run. The `text` block after it is its output; without one it must print nothing.
In the output, a line of `...` stands for lines that are left out. A command that fails has the
comment `# exits with N`. A block whose first line starts with `# Not run` is not run.
"""

import re
import subprocess
from dataclasses import dataclass
from itertools import pairwise

from sandbox.process import Child
from tests.manual.pages import ROOT, tokens

NOT_RUN = "# Not run by the tests: "
SHOWN_FOLDER = "…/.sandbox"

_END, _FAILED = "\x1e", "\x1f"
_VARYING = re.compile(
    r"\b[0-9a-f]{7,64}\b"  # Commits, plans and amendments.
    r"|\bage1\w{58}\b"
    r"|\b\d{4}-\d\d-\d\d(?:[T ][\d:.]{5,}Z?)?"
    r"|\b\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}\b"  # Helm's times.
)


@dataclass(frozen=True)
class Step:
    commands: str
    output: str
    output_lines: slice  # Where the page has the output, or would have it.

    @property
    def exit_codes(self):
        return re.findall(r"# exits with (\d+)$", self.commands, re.M)


def blocks(page, section=None):
    """The code blocks of a page, or of its section with that title."""
    found, title = [], None
    for it, following in pairwise([*tokens(page), None]):
        if it.type == "heading_open":
            title = following.content
        elif it.type in ("fence", "code_block") and section in (None, title):
            found.append(it)
    return found


def steps(page, section=None):
    """Refuses any block that is neither a command nor its output, so that none goes unchecked."""
    found, rest = [], blocks(page, section)
    while rest:
        block = rest.pop(0)
        end = block.map[1]
        assert (block.info, block.level) == ("sh", 0), f"{page}:{end}: this block would not be run"
        if block.content.startswith(NOT_RUN):
            continue
        if rest and rest[0].info == "text" and rest[0].map[0] == end + 1:
            output = rest.pop(0)
            found.append(Step(block.content, output.content, slice(end, output.map[1])))
        else:
            found.append(Step(block.content, "", slice(end, end)))
    return found


def run(all_steps, sandbox, preamble=""):
    """Returns each step's output, and the exit codes of its commands that failed."""
    script = sandbox.with_name("page.sh")
    lines = ["set -e -o pipefail", f"trap 'printf {_FAILED}$?{_FAILED}' ERR", preamble]
    for step in all_steps:
        # After an unexpected failure, later commands might run in another folder or cluster.
        lines += ["set +e" if step.exit_codes else "set -e", step.commands, f"printf {_END}"]
    script.write_text("\n".join(lines))
    log = sandbox.with_name("page.log")
    with (
        log.open("wb") as output,
        Child(["bash", script], cwd=sandbox.parent, stdout=output, stderr=output) as shell,
    ):
        try:
            shell.wait(170)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"a command did not end, after:\n{log.read_text()}") from None
    printed = log.read_text().replace(str(sandbox), SHOWN_FOLDER)
    parts = [it.split(_FAILED) for it in printed.split(_END)[:-1]]
    assert len(parts) == len(all_steps), f"a command failed, after:\n{printed}"
    return [(_tidy("".join(it[::2])), it[1::2]) for it in parts]


def abridged(printed, shown):
    """What was printed, less the lines that the page leaves out. Unchanged if it differs."""
    pattern = "(?:.*\n)*?".join(f"({_pattern(it)})" for it in re.split(r"(?m)^\.\.\.\n", shown))
    found = re.fullmatch(pattern, printed)
    return "...\n".join(found.groups()) if found else printed


def masked(text):
    return _VARYING.sub("*", text)


def rewrite(page, all_steps, outputs):
    lines = (ROOT / page).read_text().splitlines(keepends=True)
    for step, output in reversed(list(zip(all_steps, outputs, strict=True))):
        lines[step.output_lines] = [f"\n```text\n{output}```\n"] if output else []
    (ROOT / page).write_text("".join(lines))


def _pattern(text):
    return f"(?:{_VARYING.pattern})".join(map(re.escape, _VARYING.split(text)))


def _tidy(text):
    return "".join(f"{line.rstrip()}\n" for line in text.rstrip().splitlines())
