"""The rule that says which leaves of a file are encrypted."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from reconciler.model.errors import Unreadable

RULE_NAMES = [
    f"{side}_{test}"
    for side in ("unencrypted", "encrypted")
    for test in ("suffix", "regex", "comment_regex")
]


class Selection(NamedTuple):
    at_root: bool | None
    """Whether values are encrypted by default. None: comments decide, so look for ENC[...]."""
    matches: Callable[[str], bool]
    """Whether everything beneath this key is the opposite of `at_root`."""


def read_selection(block: Mapping[str, object]) -> Selection:
    given = [name for name in RULE_NAMES if block.get(name)]
    if len(given) > 1:
        raise Unreadable(
            f"its sops block has both {given[0]} and {given[1]}; remove the one added by hand"
        )
    if not given:
        return _selection("unencrypted_suffix", "_unencrypted")
    return _selection(given[0], str(block[given[0]]))


def compile_regex(pattern: str) -> Callable[[str], bool] | None:
    """Compiles a regular expression in Go's syntax. Returns None if Go would refuse it."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        search = re2.compile(pattern.encode(errors="replace"), options).search
    except re2.error:
        return None
    return lambda text: search(text.encode(errors="replace")) is not None


@lru_cache(maxsize=64)
def _selection(name: str, argument: str) -> Selection:
    at_root = name.startswith("un")
    if name.endswith("comment_regex"):
        return Selection(None, lambda _: False)
    if name.endswith("suffix"):
        return Selection(at_root, lambda key: key.endswith(argument))
    # To sops, an invalid pattern matches nothing.
    return Selection(at_root, lru_cache(maxsize=512)(compile_regex(argument) or (lambda _: False)))
