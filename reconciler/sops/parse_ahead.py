"""Parses files and unwraps their age keys in a second process, as both hold the GIL.

That process gets only ciphertext, and decrypts no value. Its data keys come back through a pipe.
It is only a shortcut: whatever it fails to deliver, the caller does itself.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reconciler import process
from reconciler.model.errors import Unreadable
from reconciler.sops import age
from reconciler.sops.datakeys import unwrap_with_age
from reconciler.sops.file import SopsFile, parse
from reconciler.sops.metadata import Lock
from reconciler.sops.process import TIMEOUT_SECONDS

Parsed = tuple[dict[str, SopsFile], dict[Lock, bytes]]  # Files by path, and data keys.


@contextmanager
def parsing_ahead(
    contents: Mapping[str, bytes], age_files: Sequence[Path] | None
) -> Iterator[Callable[[], Parsed]]:
    """Starts the process. Yields a function that waits for its result."""

    def result() -> Parsed:
        if child:
            with suppress(subprocess.TimeoutExpired):
                output, _ = child.communicate(timeout=TIMEOUT_SECONDS)
                if child.returncode == 0:
                    parsed: Parsed = pickle.loads(output)
                    return parsed
        return {}, {}

    with ExitStack() as stack:
        if child := _start(pickle.dumps((contents, age_files))):
            stack.enter_context(process.supervise(child))
            stack.callback(_stop, child)
        yield result


def _start(request: bytes) -> process.Child | None:
    # -P and absolute paths: the current folder may be a repo, whose files must not be imported.
    folders = os.pathsep.join(it for it in sys.path if Path(it).is_absolute())
    try:
        with tempfile.TemporaryFile() as stdin:  # With a pipe, we would wait for its imports.
            stdin.write(request)
            stdin.seek(0)
            return subprocess.Popen(
                [sys.executable, "-P", "-S", "-m", __name__],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": folders},
                start_new_session=True,
            )
    except OSError:
        return None


def _stop(child: process.Child) -> None:
    if child.poll() is None:
        process.kill(child)
        child.wait()


def _parse_all(contents: Mapping[str, bytes], age_files: Sequence[Path] | None) -> Parsed:
    files = {}
    for path, raw in contents.items():
        with suppress(Unreadable):
            files[path] = parse(path, raw, "yaml")
    # A key that comes through a named pipe can be read only once, and the caller needs it.
    if any(path.is_fifo() for path in age.key_files(age_files)):
        return files, {}
    locks = (part.metadata.lock for file in files.values() for part in file.parts)
    return files, unwrap_with_age(locks, age_files)


if __name__ == "__main__":
    import gc

    gc.disable()
    pickle.dump(_parse_all(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # The caller is waiting, and freeing every tree takes a while.
