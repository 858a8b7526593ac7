"""Finds the commit that this code came from. The build hook loads this file on its own."""

import os
import subprocess
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
# Where a build records it: in a source archive or an image's build folder, and in a wheel.
_RECORDS = ("COMMIT", "secret_reconciler-*.dist-info/extra_metadata/COMMIT")


def source_commit() -> str | None:
    """Ends in `-dirty` if tracked files were changed."""
    if (_ROOT / ".git").exists():
        return _describe_checkout()
    records = (file for pattern in _RECORDS for file in _ROOT.glob(pattern))
    return next((file.read_text().strip() for file in records), None) or None


def _describe_checkout() -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"]
    # In a git hook, these variables name the user's repo.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            command, cwd=_ROOT, env=env, capture_output=True, text=True, timeout=10, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
