import subprocess
import sys


def test_help_starts_no_server():
    command = [sys.executable, "-m", "sandbox", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    assert (done.stdout.startswith("usage: python -m sandbox"), done.stderr) == (True, "")
