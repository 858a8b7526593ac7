"""What the demo's stories are told with: headings, commands, and checks of the clusters."""

import shlex
import textwrap
from collections.abc import Mapping
from itertools import count

from rich.console import Console

from sandbox.process import eventually
from sandbox.servers import ApiServer
from sandbox.story import Story

console = Console(highlight=False, markup=False, soft_wrap=True)
_steps = count(1)


def step(title: str, text: str) -> None:
    console.print(f"\n{next(_steps)}. {title}", style="bold cyan")
    console.print(textwrap.fill(text, 96), end="\n\n")


def show(command: str) -> None:
    console.print(f"$ {command}", style="bold")


def run(story: Story, command: str) -> None:
    show(command)
    story.run(*shlex.split(command))


def push(story: Story, message: str) -> None:
    show(f'git add . && git commit -m "{message}" && git push')
    story.push(message)


def configure(story: Story, old: str, new: str) -> None:
    config = story.repo / "reconciler.yaml"
    config.write_text(config.read_text().replace(old, new))


def expect(server: ApiServer, secret: tuple[str, str], data: Mapping[str, str] | None) -> None:
    """Ends the demo unless the Secret comes to hold exactly this."""
    what = f"{server.name}: {'/'.join(secret)}"
    claim = f"{what} has the expected {', '.join(sorted(data))}" if data else f"{what} is absent"
    eventually(lambda: server.data(*secret) == data, what=f"this to be true: {claim}")
    console.print(f"  checked  {claim}", style="green")
