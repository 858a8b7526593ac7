import re

import click

from reconciler.cli import main
from sandbox import manual


def test_the_generated_pages_are_current():
    for path, text in manual.generated_files().items():
        assert path.read_text() == text, "run: make docs"


def flags_of(command):
    own = {it.opts[0] for it in command.params if isinstance(it, click.Option)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def test_every_command_and_option_is_described():
    page = (manual.REFERENCE / "cli.md").read_text()
    assert set(re.findall(r"^## reconcile (\w+)", page, re.M)) == set(main.commands)
    assert set(re.findall(r"^(?:\||- )`(--[a-z-]+)[^`]*`(?:\||: )\w", page, re.M)) == flags_of(main)
