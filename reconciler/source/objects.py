"""Reads commits, trees and blobs from a git folder, and writes nothing to it."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from reconciler.model import limits
from reconciler.model.errors import SourceError, Unreadable
from reconciler.model.snapshot import Entry
from reconciler.source.listing import (
    LINK_MODE,
    SUBMODULE,
    SUBMODULE_MODE,
    Contents,
    Listing,
    algorithm_of,
    blob_id,
    check_count,
    path_text,
    too_large,
)
from reconciler.source.process import CommandFailed, Interrupted, Runner
from reconciler.source.refs import FULL_ID, Ref

_MOST_DAMAGED = 16  # In one read. Past this, the folder as a whole is taken to be damaged.
_DELETED_MODE = b"000000"


class Lost(Unreadable):
    """A blob is missing from the git folder, or damaged."""


@dataclass(frozen=True)
class Objects:
    folder: Path
    runner: Runner

    def command(self, *arguments: str) -> list[str]:
        # Past the threshold git streams a blob, so one that we refuse is never loaded.
        threshold = f"core.bigFileThreshold={limits.FILE_BYTES}"
        return ["git", f"--git-dir={self.folder}", "-c", threshold, *arguments]

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self.runner.run(self.command(*arguments), stdin)

    def find_commit(self, revision: str) -> str | None:
        if not revision.isprintable():
            return None
        asked = f"{revision}^{{commit}}\n".encode()
        answer = path_text(self.git("cat-file", "--batch-check=%(objectname)", stdin=asked)).strip()
        return answer if FULL_ID.fullmatch(answer) else None

    def resolve(self, ref: Ref) -> str:
        """The commit of a branch, a tag, or any other revision that git understands."""
        refs = self._refs(*ref.meanings) if ref.meanings else {}
        name = ref.among(refs)
        if (name or not ref.is_settled) and (
            commit := self.find_commit(refs[name] if name else ref.name)
        ):
            return commit
        raise ref.missing(self._refs())

    def fill(self, listing: Listing, commit: str) -> None:
        self._add(listing, self.tree(commit))

    def tree(self, commit: str) -> list[tuple[str, bytes, str]]:
        """Returns the path, mode and blob of each file."""
        files = []
        for record in self._records(1, "ls-tree", "-r", "-z", "--full-tree", commit):
            about, _, path = record.partition(b"\t")
            mode, _, blob = about.split()
            files.append((path_text(path), mode, blob.decode()))
        return files

    def advance(self, listing: Listing, old: str, new: str) -> None:
        """Updates the listing of commit `old` to that of commit `new`."""
        options = ("-r", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
        records = self._records(4, "diff-tree", *options, old, new)
        files = []
        for about, path in zip(records[::2], map(path_text, records[1::2]), strict=True):
            _, mode, _, blob, _ = about.split()
            listing.remove(path)
            if mode != _DELETED_MODE:
                files.append((path, mode, blob.decode()))
        self._add(listing, files)

    def read(self, blobs: Collection[str]) -> Contents:
        contents: Contents = {}
        failures = 0
        while wanted := [blob for blob in blobs if blob not in contents]:
            try:
                contents.update(self._read_until_oversized(wanted))
            except CommandFailed:
                # Git stops at a damaged object, though those after it may be sound.
                failures += 1
                unread = [blob for blob in wanted if blob not in contents]
                lost = unread[:1] if failures < _MOST_DAMAGED else unread
                contents |= {blob: _lost() for blob in lost}
            except SourceError as error:
                return {
                    blob: Unreadable(f"could not be read: {error}") for blob in wanted
                } | contents
        return contents

    def _refs(self, *patterns: str) -> dict[str, str]:
        output = self.git("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in path_text(output).split("\n")[:-1])

    def _read_until_oversized(self, blobs: list[str]) -> Iterator[tuple[str, bytes | Unreadable]]:
        command = self.command("cat-file", "--batch", "--buffer")
        buffer = bytearray()
        with closing(self.runner.stream(command, "\n".join([*blobs, ""]).encode())) as chunks:

            def more() -> None:
                if not (chunk := next(chunks, None)):
                    raise CommandFailed("git", "its output ended early")
                buffer.extend(chunk)

            for blob in blobs:
                while (start := buffer.find(b"\n") + 1) == 0:
                    more()
                header = buffer[:start].split()
                if len(header) != 3 or not header[2].isdigit():
                    del buffer[:start]
                    yield blob, _lost()
                    continue
                if (size := int(header[2])) > limits.FILE_BYTES:
                    yield blob, too_large()
                    return
                while len(buffer) <= start + size:
                    more()
                content = bytes(buffer[start : start + size])
                del buffer[: start + size + 1]
                yield blob, content if blob_id(content, algorithm_of(blob)) == blob else _lost()

    def _records(self, most_per_file: int, *arguments: str) -> list[bytes]:
        output = []
        count = 0
        with closing(self.runner.stream(self.command(*arguments))) as chunks:
            for chunk in chunks:
                count += chunk.count(0)
                check_count(count // most_per_file)
                output.append(chunk)
        return b"".join(output).split(b"\0")[:-1]

    def _add(self, listing: Listing, files: list[tuple[str, bytes, str]]) -> None:
        targets = self.read({blob for _, mode, blob in files if mode == LINK_MODE})
        for path, mode, blob in files:
            if len(path) > limits.PATH_CHARACTERS:
                raise SourceError(
                    f"a path has more than {limits.PATH_CHARACTERS:,} characters; "
                    "remove that file from the repo"
                )
            if mode != LINK_MODE:
                listing.add(path, SUBMODULE if mode == SUBMODULE_MODE else Entry(blob))
            elif isinstance(target := targets[blob], bytes):
                listing.add_link(path, target)
            elif target.args == too_large().args:
                listing.add_link(path, b"")
            elif isinstance(target, Lost):
                raise CommandFailed("git", f"the link {path!r} {target}")
            else:
                raise Interrupted(f"the link {path!r} {target}")


def _lost() -> Lost:
    return Lost(
        "is missing or damaged in git's objects; if this recurs, run `git fsck` on the repo"
    )
