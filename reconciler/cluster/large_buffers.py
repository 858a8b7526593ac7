"""Keeps the buffers of large Secrets from piling up in the memory allocator."""

import functools
from contextlib import suppress

_M_MMAP_THRESHOLD = -3


@functools.cache
def free_promptly(size: int) -> None:
    """Makes glibc return each freed block of that size. Otherwise every thread keeps its own."""
    with suppress(ImportError, OSError, AttributeError):  # Other C libraries have no such call.
        import ctypes

        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, size)
