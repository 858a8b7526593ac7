"""Follows symbolic links within a list of files, never on the disk."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping

from reconciler.model import limits
from reconciler.model.snapshot import Entry
from reconciler.source.ignoring import Ignore

_MOST_HOPS = 40  # As on Linux.


def fault(why: str, *, may_be_folder: bool = True) -> Entry:
    return Entry(blob=f"fault: {why}", fault=why, may_be_folder=may_be_folder)


DANGLING = fault("is a link to something that is not in the repo; fix or remove it")
_OUTSIDE = fault("is a link that leaves the repo; make it relative and keep it inside")
_LOOP = fault("is a symbolic link loop; fix or remove it")
_TOO_MANY = fault(f"is a link that takes the repo past {limits.FILES:,} files; remove it")


class _TooMany(Exception):
    pass


class Links:
    def __init__(self, files: Mapping[str, Entry], targets: Mapping[str, str]) -> None:
        self._files = files
        self._targets = targets
        self._paths = sorted([*files, *targets])
        self._room = limits.FILES - len(self._paths)

    def entries(self, ignore: Ignore) -> dict[str, Entry]:
        """Returns the files that links lead to, each by its path through the link."""
        found: dict[str, Entry] = {}
        for link in sorted(self._targets):
            try:
                found |= dict(self._seen_through(link, link, (), ignore))
            except _TooMany:
                found[link] = _TOO_MANY
        return found

    def resolve(self, path: str) -> Entry | str:
        """Returns the file or fault that `path` leads to or, for a folder, its real path."""
        reached: list[str] = []
        ahead = path.split("/")[::-1]
        hops = 0
        while ahead:
            part = ahead.pop()
            here = "/".join([*reached, part])
            if part in {"", "."}:
                continue
            if part == "..":
                if not reached:
                    return _OUTSIDE
                reached.pop()
            elif (target := self._targets.get(here)) is not None:
                hops += 1
                if hops > _MOST_HOPS:
                    return _LOOP
                if target.startswith("/"):
                    return _OUTSIDE
                ahead += target.split("/")[::-1]
            elif entry := self._files.get(here):
                return entry if entry.may_be_folder or not ahead else DANGLING
            elif self._below(here):
                reached.append(part)
            else:
                return DANGLING
        return "/".join(reached)

    def real_folder(self, path: str) -> str:
        return found if isinstance(found := self.resolve(path), str) else path

    def real_file(self, path: str) -> str:
        """Returns where a file is, with every link on its way followed."""
        for _ in range(_MOST_HOPS):
            folder, _slash, name = path.rpartition("/")
            folder = self.real_folder(folder)
            path = f"{folder}/{name}".lstrip("/")
            if path not in self._targets:
                break
            path = f"{folder}/{self._targets[path]}"
        return path

    def _below(self, folder: str) -> range:
        # "0" is the character after "/".
        return range(bisect_left(self._paths, f"{folder}/"), bisect_left(self._paths, f"{folder}0"))

    def _seen_through(
        self, link: str, seen_at: str, passed: tuple[str, ...], ignore: Ignore
    ) -> Iterator[tuple[str, Entry]]:
        end = self.resolve(link)
        passed = (*passed, link)
        if isinstance(end, str) and (
            not end or len(passed) > _MOST_HOPS or any(p.startswith(f"{end}/") for p in passed)
        ):
            end = _LOOP
        if isinstance(end, Entry):
            if not is_hidden(seen_at, end, ignore):
                yield seen_at, end
            return
        if ignore.hides_folder(seen_at):
            return
        below = self._below(end)
        if len(below) > self._room:
            raise _TooMany
        self._room -= len(below)
        for path in self._paths[below.start : below.stop]:
            name = seen_at + path.removeprefix(end)
            if path in self._targets:
                yield from self._seen_through(path, name, passed, ignore)
            elif not is_hidden(name, self._files[path], ignore):
                yield name, self._files[path]


def is_hidden(path: str, entry: Entry, ignore: Ignore) -> bool:
    return ignore.hides_folder(path) if entry.may_be_folder else ignore.hides_file(path)
