"""The process around the `reconcile` command."""

import gc
import resource
import signal
import sys
from contextlib import suppress


def run() -> None:
    # Nearly all that we allocate lasts, so frequent collections would only walk it again and again.
    gc.set_threshold(1_000_000, 5, 10)
    _allow_more_open_files()
    try:
        _run_command()
    except KeyboardInterrupt:  # Before or after the command's own work, as during the imports.
        sys.exit(130)


def _run_command() -> None:
    try:
        from reconciler.cli import main

        main(prog_name="reconcile")
    finally:
        # While the interpreter shuts down, Ctrl-C would print a traceback.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        gc.freeze()  # Spares a last walk on the way out.


def _allow_more_open_files() -> None:
    """Each cluster needs several connections, and macOS starts a process with 256 files."""
    for wanted in (10_240, 65_536):  # macOS may refuse the second, whatever its hard limit says.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                limit = min(wanted, hard) if hard >= 0 else wanted
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


if __name__ == "__main__":
    run()
