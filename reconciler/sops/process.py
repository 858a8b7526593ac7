"""Runs sops and the programs that hold keys."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import TimeoutExpired

from reconciler import process

TIMEOUT_SECONDS = 60


class Failed(Exception):
    """A program failed, or a key could not be unwrapped. The message is safe to print."""


class Refused(Failed):
    """A program ran, and failed."""


class TimedOut(Failed):
    def __init__(self, program: str) -> None:
        super().__init__(f"{program} timed out after {TIMEOUT_SECONDS} s")


def run(
    name: str, command: Sequence[str], stdin: bytes, env: Mapping[str, str], cwd: Path | None = None
) -> bytes:
    """Returns the program's stdout, or raises `Failed`."""
    try:
        code, output = process.run(command, stdin, env, TIMEOUT_SECONDS, cwd)
    except OSError:
        raise Failed(f"{name} could not be started: install it, and put it on PATH") from None
    except TimeoutExpired:
        raise TimedOut(name) from None
    if code:
        raise Refused(f"{name} failed with exit code {code}")
    return output


def run_sops(
    arguments: Sequence[str], stdin: bytes, env: Mapping[str, str], cwd: Path | None = None
) -> bytes:
    return run("sops", ["sops", *arguments], stdin, {**env, "SOPS_DISABLE_VERSION_CHECK": "1"}, cwd)


def user_home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home() raises for an unknown user.


def inherited_environment() -> dict[str, str]:
    """Returns our environment, without the SOPS_ variables that would override our settings."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SOPS_") or name.endswith(("_ALLOWLIST", "_EXEC", "_CLIENT_TYPE"))
    }
