"""Logs on stderr: a constant message, and its facts as fields."""

import json
import logging
import sys
import threading
import time

from reconciler.model.errors import describe
from reconciler.report.escape import printable

log = logging.getLogger("reconciler")


class _Formatter(logging.Formatter):
    """Leaves out tracebacks, which can quote values."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        moment, level = f"{clock}.{int(record.msecs):03d}Z", record.levelname.lower()
        facts = {
            key: it for key, it in getattr(record, "facts", {}).items() if it not in (None, ())
        }
        if self._as_json:
            return json.dumps(
                {"time": moment, "level": level, "message": record.getMessage(), **facts}
            )
        fields = (f"{key}={_field(value)}" for key, value in facts.items())
        return printable(" ".join([moment, level, record.getMessage(), *fields]))


def log_to_stderr(level: str, style: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=style == "json"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(level.upper())
    # Libraries log what they handle, at levels that we do not choose.
    if not logging.root.handlers:
        logging.root.addHandler(logging.NullHandler())
    threading.excepthook = _log_dead_thread


def _log_dead_thread(death: threading.ExceptHookArgs) -> None:
    log.error(
        "a thread crashed", extra={"facts": {"reason": describe(death.exc_value or Exception())}}
    )


def _field(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    is_word = bool(text) and not any(character in text for character in ' "=')
    return text if is_word else json.dumps(text, ensure_ascii=False)
