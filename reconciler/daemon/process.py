"""Runs the garbage collector on a timer.

Automatic collection is rare, which suits a single pass. A daemon would keep the cycles of each
probe and failed request for days, and with them old commits and their decrypted values.
"""

import gc
import time

from reconciler.daemon.loop import Loop

_PAUSE_SECONDS = 3.0
_SHARE_OF_A_CORE = 0.001  # For full collections. Those of new objects cost nothing when idle.


def start_collecting() -> None:
    gc.freeze()  # The modules stay, and need not be walked each time.
    full_at = 0.0

    def collect() -> float:
        nonlocal full_at
        gc.collect(1)
        if time.monotonic() >= full_at:
            began = time.thread_time()
            gc.collect()
            full_at = time.monotonic() + (time.thread_time() - began) / _SHARE_OF_A_CORE
        return _PAUSE_SECONDS

    Loop("garbage collection", collect).start()
