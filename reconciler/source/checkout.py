"""What git knows about the checkout around a folder."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reconciler.model.errors import SourceError
from reconciler.model.snapshot import Entry
from reconciler.source.links import fault
from reconciler.source.listing import SUBMODULE, SUBMODULE_MODE, check_count
from reconciler.source.objects import Objects
from reconciler.source.process import CommandFailed, Runner

_SPARSE = "is left out of this sparse checkout; run `git sparse-checkout disable`"
_CONFLICT = fault("has a merge conflict; resolve it and run `git add`", may_be_folder=False)


@dataclass(frozen=True)
class Index:
    """What git's index says of each file. Paths are bytes, from the top of the checkout."""

    tracked: set[bytes]
    ignored: set[bytes]
    faults: dict[bytes, Entry]


@dataclass(frozen=True)
class Checkout:
    top: Path
    runner: Runner

    @classmethod
    def around(cls, folder: Path, runner: Runner) -> "Checkout | None":
        """Returns the checkout that contains `folder`. None if there is none, or git ignores it."""
        top = next((at for at in (folder, *folder.parents) if os.path.lexists(at / ".git")), None)
        if top is None:
            return None
        checkout = cls(top, runner)
        return None if top != folder and checkout.ignores(folder) else checkout

    @property
    def objects(self) -> Objects:
        return Objects(self.top / ".git", self.runner)

    def command(self, *arguments: str) -> list[str]:
        return ["git", "-C", str(self.top), "-c", "core.fsmonitor=false", *arguments]

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            return self.runner.run(self.command(*arguments), stdin)
        except CommandFailed as error:
            if "dubious ownership" not in error.stderr:
                raise
            raise SourceError(
                f"{self.top} belongs to another user; if you trust it, add it to git's "
                "safe.directory setting"
            ) from None

    def line(self, *arguments: str) -> str:
        return os.fsdecode(self.git(*arguments)).strip()

    def origin(self) -> str | None:
        """Returns the URL that it was cloned from."""
        with suppress(SourceError):
            return self.line("config", "--get", "remote.origin.url")
        return None

    def is_shallow(self) -> bool:
        return self.line("rev-parse", "--is-shallow-repository") == "true"

    def index(self) -> Index:
        tracked = set()
        faults = {}
        records = self.git("ls-files", "-z", "-t", "--stage").split(b"\0")[:-1]
        check_count(len(records))
        for record in records:
            about, _, path = record.partition(b"\t")
            tag, mode, _, stage = about.split()
            tracked.add(path)
            if mode == SUBMODULE_MODE:
                faults[path] = SUBMODULE
            elif stage != b"0":
                faults[path] = _CONFLICT
            elif tag == b"S" and not os.path.lexists(self.top / os.fsdecode(path)):
                faults[path] = fault(_SPARSE, may_be_folder=not mode.startswith(b"100"))
        ignored = self.git("ls-files", "-z", "-o", "-i", "--exclude-standard", "--directory")
        return Index(tracked, {path.rstrip(b"/") for path in ignored.split(b"\0")}, faults)

    def ignores(self, path: Path) -> bool:
        try:
            self.git("check-ignore", "--stdin", "-z", stdin=bytes(path) + b"\0")
        except CommandFailed:
            return False
        return True
