import re
import subprocess
import sys
from pathlib import Path

import click

from reconciler.cli import main

PAGE = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
SECTIONS = dict(re.findall(r"^## ([^\n]+)\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))
EVERYWHERE = {"--config", "--log-level", "--log-format"}


def flags_of(command):
    own = {it.opts[0] for it in command.params if isinstance(it, click.Option)}
    below = () if command is main else getattr(command, "commands", {}).values()
    return own.union(*map(flags_of, below))


def test_each_command_has_a_section_whose_synopsis_has_exactly_its_flags():
    commands = {"reconcile": main} | {f"reconcile {k}": v for k, v in main.commands.items()}
    documented = {
        title: set(re.findall(r"--[a-z-]+", text.split("```")[1]))
        for title, text in SECTIONS.items()
        if title.startswith("reconcile")
    }
    assert documented == {title: flags_of(it) - EVERYWHERE for title, it in commands.items()}


def test_every_flag_has_a_row_and_every_row_a_flag():
    flags = set().union(*map(flags_of, [main, *main.commands.values()]))
    assert set(re.findall(r"^\| `(--[a-z-]+)", PAGE, re.M)) == flags


def test_help_imports_no_library_but_click():
    script = (
        "import sys; before = set(sys.modules); from reconciler.cli import main\n"
        "for name in ['', *main.commands]: main([*name.split(), '--help'], standalone_mode=False)\n"
        "print(*{it.partition('.')[0] for it in sys.modules.keys() - before})"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert set(output.splitlines()[-1].split()) - sys.stdlib_module_names == {"click", "reconciler"}
