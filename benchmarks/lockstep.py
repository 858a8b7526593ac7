"""A distance in simulated time, whose count of round trips does not depend on the machine's load.

The clock stands still while the client or a server is running, and the client reads that clock
too. Otherwise a busy machine would look like a slow server, which gets fewer requests at a time.
"""

import asyncio
import mmap
import struct
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.measure import run
from sandbox.distance import Distance

_CLIENT = """
import mmap, struct, sys, time
with open(sys.argv.pop(1), "r+b") as file:
    clock = mmap.mmap(file.fileno(), 8)
time.monotonic = lambda: struct.unpack("d", clock)[0]
from reconciler.__main__ import run
run()
"""
_QUIET_CHECKS = 4


class Lockstep(Distance):
    def __init__(self, server, seconds):
        self._file = server.folder / "clock"
        self._file.write_bytes(struct.pack("d", 0))
        with self._file.open("r+b") as file:
            self._clock = mmap.mmap(file.fileno(), 8)
        self._sleepers = []
        super().__init__(server, seconds)
        asyncio.run_coroutine_threadsafe(self._keep_time(), self._loop)

    def count(self, config, expected, *flags):
        """The round trips in turn of one `reconcile --once`."""
        self.reset()
        usage = run(sys.executable, "-c", _CLIENT, self._file, "--once", "--config", config, *flags)
        assert expected in usage.output, usage.output[-2000:]
        return self.round_trips

    def _now(self):
        return struct.unpack("d", self._clock)[0]

    async def _sleep_until(self, due):
        while due > self._now() + 1e-6:
            self._sleepers.append(tick := self._loop.create_future())
            await tick

    async def _keep_time(self):
        while True:
            while not self._sleepers:
                await asyncio.sleep(0.02)
            processes, quiet = psutil.Process().children(recursive=True), 0
            while quiet < _QUIET_CHECKS:
                quiet = 0 if any(map(_is_running, processes)) else quiet + 1
                await asyncio.sleep(0.002 if quiet else 0.01)
            self._clock[:] = struct.pack("d", self._now() + self.seconds / 2)
            while self._sleepers:
                if not (tick := self._sleepers.pop(0)).done():
                    tick.set_result(None)


def _is_running(process):
    """Whether one of its threads has a processor, or waits for one or for the disk."""
    with suppress(OSError):
        states = (it.read_text() for it in Path(f"/proc/{process.pid}/task").glob("*/stat"))
        return any(it.rpartition(") ")[2][0] in "RD" for it in states)
    return process.is_running()
