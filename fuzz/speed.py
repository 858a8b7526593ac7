"""Finds inputs on which a parser's time grows faster than their size.

The fuzzer's own inputs are too short for that to show, so a piece of each is repeated.
"""

import time
import zlib
from random import Random

_SMALL, _FACTOR = 8 * 1024, 8
_NOTICED_SECONDS = 0.25
_MOST_GROWTH = 3 * _FACTOR  # Linear work grows by the factor, and quadratic work by its square.
_PIECES = [b"\n", b" ", b"0", b"a", b"[", b"{", b"@", b"*", b"$", b"\\", b"-", b"/", b"a:", b"${"]


def check_speed(target, raw):
    """Chooses the piece from the input alone, so that a saved input fails again."""
    random = Random(zlib.crc32(raw))
    at = random.randrange(len(raw) + 1)
    own = raw[at : at + random.choice([1, 2, 4, 8, 30])]
    check_growth(
        target, raw[:at], own if own and random.random() < 0.5 else random.choice(_PIECES), raw[at:]
    )


def check_growth(target, before, piece, after):
    def seconds(size):
        raw = before + piece * (size // len(piece)) + after
        start = time.process_time()
        target(raw)
        return time.process_time() - start

    if (large := seconds(_SMALL * _FACTOR)) > _NOTICED_SECONDS:
        # The second run has another size, which no cache knows, and rules out a pause.
        large = min(large, seconds(_SMALL * _FACTOR + len(piece)))
        assert large < max(_NOTICED_SECONDS, seconds(_SMALL) * _MOST_GROWTH), (
            f"worse than linear: {large:.2f} s with {piece!r} repeated after {before[-40:]!r}"
        )
