"""A private bare copy of a remote.

A cache only grows, so that every commit fetched into it stays readable. It is never repaired or
collected: when it is damaged or has grown too much, a new one takes its place.
"""

import errno
import fcntl
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.model import limits
from reconciler.model.errors import SourceError
from reconciler.source.history import MAX_COMMITS
from reconciler.source.listing import algorithm_of
from reconciler.source.objects import Objects
from reconciler.source.process import CommandFailed
from reconciler.source.refs import Ref
from reconciler.source.remote import Remote

RECENT_COMMITS = 256  # History is searched this far when no file looks damaged.
SPARE_BYTES = 16 * limits.MIB  # A cache may grow to twice its first size, and this much more.
_CHANGES_PER_SIZE_CHECK = 8
_PREFIX = "secret-reconciler-cache-"
_FETCH = (
    # The cache is disposable, and deflating a large tree would slow each fetch.
    *("-c", "core.fsync=none", "-c", "core.looseCompression=0"),
    *("-c", "fetch.writeCommitGraph=false"),
    *("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc"),
)
_FULL = (errno.ENOSPC, errno.EDQUOT)


class NoRoom(SourceError):
    def __init__(self) -> None:
        super().__init__(
            f"{tempfile.gettempdir()} has no space for a copy of the repo; "
            "free some space, point TMPDIR elsewhere, or take large files out of the repo"
        )


class CloneRemote(NamedTuple):
    """A remote as a clone's config files define it, with that clone's login."""

    name: str
    configs: Sequence[Path]


def wanted_name(ref: Ref, refs: dict[str, str]) -> str:
    """Returns what to fetch: HEAD, a full ref name, or else what may be a commit id."""
    if name := ref.among(refs):
        return name
    if ref.name == "HEAD" and ref.name in refs:
        return ref.name
    if refs and not ref.is_settled and re.fullmatch(r"[0-9a-fA-F]{4,64}", ref.name):
        return ref.name.lower()
    raise ref.missing(refs)


def _new_folder() -> tuple[Path, int]:
    """Creates and locks a cache folder. Deletes unlocked ones, which a killed process left."""
    for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = old.lstat()
            # One that is brand new may be about to be locked.
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - 60:
                os.close(_lock(old))
                shutil.rmtree(old)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    return folder, _lock(folder)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class Cache:
    def __init__(
        self, remote: Remote, name: str, refs: dict[str, str], clone: CloneRemote | None = None
    ) -> None:
        """Fetches `name` into a new folder. `refs` are the remote's refs."""
        try:
            folder, self._lock = _new_folder()
        except OSError as error:
            if error.errno in _FULL:
                raise NoRoom from None
            raise SourceError("cannot make a cache; set TMPDIR to a writable folder") from None
        self.objects = Objects(folder, remote.runner)
        self.worn = False
        self._remote = remote
        self._clone = clone
        self._name = name
        self._is_pinned = name != "HEAD" and not name.startswith("refs/")
        self._tip = ""
        self._changes = 0
        self._depth = 1
        self._fetching = threading.Lock()  # Any thread may deepen it.
        try:
            algorithm = algorithm_of(next(iter(refs.values()), name))
            self.objects.git("init", "--bare", "--template=", f"--object-format={algorithm}")
            if self._is_pinned:
                self.commit = self._fetch_commit(refs)
            else:
                self._fetch_tip("--depth=1")
            self._max_bytes = 2 * self._bytes() + SPARE_BYTES
        except BaseException as error:
            self.remove()
            if isinstance(error, CommandFailed) and any(
                os.strerror(it) in error.stderr for it in _FULL
            ):
                raise NoRoom from None
            raise

    def update(self) -> None:
        may_have_grown = True  # A fetch that fails can leave half a pack.
        try:
            # With no --depth, an unchanged remote is asked for its ref and nothing else.
            with self._fetching:
                may_have_grown = not self._is_pinned and self._fetch_tip("--update-shallow")
        finally:
            self._changes += may_have_grown
            if may_have_grown and self._changes % _CHANGES_PER_SIZE_CHECK == 0:
                self.worn |= self._bytes() > self._max_bytes

    def deepen(self, limit: int = MAX_COMMITS) -> bool:
        """Fetches older commits, more with each call. Returns False when there are no more."""
        with self._fetching:
            is_shallow = (self.objects.folder / "shallow").exists()
            return self._depth < limit and is_shallow and self._deepen()

    def _deepen(self) -> bool:
        depth = min(self._depth * 16, MAX_COMMITS)
        before = self._bytes()
        try:
            self._fetch(f"--deepen={depth}", self.commit if self._is_pinned else self._name)
        except SourceError:
            self.worn = True  # A killed git leaves locks and half a pack.
            raise
        self._depth = depth
        self._max_bytes += self._bytes() - before  # A new cache would need that history too.
        return True

    def remove(self) -> None:
        shutil.rmtree(self.objects.folder, ignore_errors=True)
        os.close(self._lock)

    def _fetch(self, option: str, *refspecs: str) -> None:
        arguments = [*_FETCH, option, "--", self._remote.url]
        if clone := self._clone:
            includes = (word for path in clone.configs for word in ("-c", f"include.path={path}"))
            # The config of a partial clone would leave the files out.
            arguments = [*includes, *_FETCH, option, "--no-filter", "--", clone.name]
        self._remote.run(self.objects.command(*arguments, *refspecs))

    def _fetch_tip(self, option: str) -> bool:
        self._fetch(option, f"+{self._name}:refs/fetched")
        try:
            tip, _, about = (
                (self.objects.folder / "FETCH_HEAD").read_bytes().decode().split("\t", 2)
            )
        except (OSError, ValueError):
            raise CommandFailed("git", "it fetched nothing") from None
        is_branch = self._name.startswith("refs/heads/")
        # With the branch gone, git would settle for a tag that is called refs/heads/NAME.
        if is_branch and not about.startswith(f"branch '{self._name.split('/', 2)[2]}'"):
            raise CommandFailed("git", "it fetched another ref")
        if tip == self._tip:
            return False
        commit = tip if is_branch or self._name == "HEAD" else self.objects.find_commit(tip)
        if commit is None:
            raise SourceError(f"source.ref: {self._name!r} does not name a commit")
        self._tip, self.commit = tip, commit
        return True

    def _fetch_commit(self, refs: dict[str, str]) -> str:
        try:
            self._fetch("--depth=1", self._name)
        except CommandFailed:
            # The id is abbreviated, or the server gives out only what its refs lead to.
            self._fetch("--update-shallow", "+refs/heads/*:refs/h/h/*", "+refs/tags/*:refs/h/t/*")
        if commit := self.objects.find_commit(self._name):
            return commit
        raise Ref(self._name).missing(refs)

    def _bytes(self) -> int:
        try:
            return sum(path.stat().st_blocks for path in self.objects.folder.rglob("*")) * 512
        except OSError:
            raise CommandFailed("git", "its cache folder was deleted") from None
