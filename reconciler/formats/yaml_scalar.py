"""One text as Go's YAML library prints it, and back. Flux substitutes variables in between."""

from yaml import CSafeDumper, emit, events

from reconciler.formats.yaml import compose
from reconciler.model.errors import Unreadable

_NOT_TEXT = "with its variables filled in, it is no longer one YAML text; quote their values"


def print_scalar(text: str) -> str:
    """A one-entry mapping that holds the text. libyaml chooses quotes as its Go port does."""
    scalars = (
        events.ScalarEvent(None, None, (True, True), it, style="|" if "\n" in it else None)
        for it in ("_", text[:])  # The emitter refuses subclasses of str.
    )
    stream = [
        *(events.StreamStartEvent(), events.DocumentStartEvent()),
        *(events.MappingStartEvent(None, None, True), *scalars, events.MappingEndEvent()),
        *(events.DocumentEndEvent(), events.StreamEndEvent()),
    ]
    try:
        return str(emit(stream, Dumper=CSafeDumper, allow_unicode=True, width=-1))
    except UnicodeError:
        raise Unreadable("it is not UTF-8 text; move it under `data`") from None


def parse_scalar(printed: str, *, typed: bool) -> object:
    """The value of that mapping. Unless `typed`, a number or boolean stays text as written."""
    try:
        (mapping,) = compose(printed)
        (value,) = mapping.values()
        if isinstance(value, dict | list):
            raise ValueError
    except (Unreadable, ValueError):  # The parser's message could tell of a secret value.
        raise Unreadable(_NOT_TEXT) from None
    if value is None:
        return ""
    if isinstance(value, str):
        return str(value)
    return value if typed else printed.removeprefix("_:").partition(" #")[0].strip()
