"""`make bench`: prints medians and ratios from one run, as a Markdown table."""

import argparse
import compileall
import os
import platform
import sys
import tempfile
from pathlib import Path

import reconciler
from benchmarks import access, fleet, follow, one_shot, pushes, remote, resident, rollout
from benchmarks.measure import HEADER
from tests.support.environment import hermetic

GROUPS = {
    "start-up": one_shot.start_up,
    "thousand": one_shot.thousand,
    "set": one_shot.set_one_key,
    "reaction": resident.reaction,
    "ten-thousand": resident.ten_thousand,
    "fan-out": one_shot.fan_out,
    "fleet": fleet.two_hundred,
    "large-fleet": fleet.thousand,
    "distant-fleet": fleet.distant,
    "remote": remote.distant,
    "rollout": rollout.waves,
    "follow": follow.flux_tree,
    "push": pushes.one_file_push,
    "deletion": pushes.deletion,
    "access": access.off_boarding,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of: {', '.join(GROUPS)}")
    parser.add_argument("--rounds", type=int, default=3, help="quick measurements take more")
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.groups) <= set(GROUPS):
        parser.error(f"give at least one round, and groups of: {', '.join(GROUPS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(HEADER)
    # An installed program has its bytecode, even under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(Path(reconciler.__file__).parent, quiet=1)
    missed = 0
    with hermetic():
        for name in options.groups or GROUPS:
            with tempfile.TemporaryDirectory(prefix="bench-") as folder:
                for row in GROUPS[name](Path(folder), options.rounds):
                    print(row, flush=True)
                    missed += not row.is_met
    print(f"\nTargets missed: {missed}", file=sys.stderr)


main()
