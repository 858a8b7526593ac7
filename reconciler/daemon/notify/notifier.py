"""Sends notifications of deletions, and of holds, failures and outages that start or end."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from reconciler.config.daemon import NotificationSettings
from reconciler.daemon.notify.client import read_line
from reconciler.daemon.notify.queue import BatchQueue
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.model.change import DELETIONS, Action
from reconciler.model.errors import Problem, ReconcilerError
from reconciler.report.escape import printable
from reconciler.report.wording import some, timestamp
from reconciler.source.http_client import HttpFailure, check_url, send

_PAUSES = (1, 4, 15, 60)  # Between the tries to deliver one message.
_SLACK_LINES = 20
_SLACK_LINE_LENGTH = 600

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, state: Callable[[], DaemonState], count: Callable[[str], None]) -> None:
        """`count` is called with `success` or `failure` for each message."""
        self._state, self._count = state, count
        self._queues: dict[NotificationSettings, BatchQueue[Transition]] = {}

    def notify(self, transitions: Iterable[Transition]) -> None:
        if receivers := self._state().settings.notifications:
            notable = list(filter(_is_notable, transitions))
            for receiver in receivers:
                queue = BatchQueue(partial(self._deliver, receiver), gather_seconds=2)
                self._queues.setdefault(receiver, queue).put(notable)

    def flush(self, until: float) -> None:
        queues = list(self._queues.values())
        for queue in queues:  # All at once, or a silent receiver would use up the others' time.
            queue.hurry.set()
        for queue in queues:
            queue.flush(until)

    def _deliver(self, receiver: NotificationSettings, transitions: list[Transition]) -> None:
        owner = self._state().settings.name
        body = (
            _slack_message(owner, transitions)
            if receiver.kind == "slack"
            else _events(owner, transitions)
        )
        for pause in (*_PAUSES, None):
            try:
                send(read_line(receiver.url_file, "notifications.url_file"), body)
            except ReconcilerError as error:
                if pause and isinstance(error, HttpFailure) and error.is_transient:
                    self._queues[receiver].hurry.wait(pause)
                    continue
                facts = {
                    "url_file": str(receiver.url_file),
                    "reason": str(error),
                    "remedy": "Check the URL in that file, and the receiver.",
                }
                log.warning("a notification was not delivered", extra={"facts": facts})
                self._count("failure")
            else:
                self._count("success")
            return


def unusable(receivers: Iterable[NotificationSettings]) -> Iterator[Problem]:
    """Yields a warning for each bad `url_file`, so that it shows before a message is lost."""
    for receiver in receivers:
        try:
            check_url(read_line(receiver.url_file, "notifications.url_file"))
        except HttpFailure as error:
            yield Problem(None, f"notifications.url_file: in {receiver.url_file}, {error}")
        except ReconcilerError as error:
            yield Problem(None, str(error))


def _is_notable(transition: Transition) -> bool:
    if transition.change is None:
        return True
    actions = DELETIONS if transition.kind is Kind.WRITTEN else (Action.HELD, Action.FAILED)
    return transition.change.action in actions


def _events(owner: str, transitions: Sequence[Transition]) -> dict[str, object]:
    return {
        "version": 1,
        "reconciler": owner,
        "time": timestamp(datetime.now(UTC)),
        "events": [_event(item) for item in transitions],
    }


def _event(transition: Transition) -> dict[str, object]:
    change = transition.change
    is_open = change is not None and transition.kind is Kind.STARTED
    wave = transition.wave
    steps = wave.commands if wave and transition.kind is Kind.STARTED else ()
    return {
        "event": transition.kind.value,
        "what": transition.word,
        "cluster": transition.cluster,
        "revision": transition.revision,
        "namespace": change and change.id.namespace,
        "name": change and change.id.name,
        "hold": change and change.hold,
        "reason": transition.reason,
        "remedy": change.remedy if change and is_open else None,
        "commands": change.commands if change and is_open else [it.command for it in steps],
        "command_labels": change.command_labels
        if change and is_open
        else [it.purpose for it in steps],
        **({"wave": wave.name} if wave else {}),
    }


def _slack_message(owner: str, transitions: Sequence[Transition]) -> dict[str, object]:
    last_line: dict[str | None, int] = {}
    line_of: dict[tuple[str, str | None], int] = {}
    groups: list[tuple[str, str | None, list[str]]] = []
    for item in sorted(transitions, key=lambda it: it.kind is not Kind.WRITTEN):
        subject = "/".join(
            filter(None, [item.cluster, str(item.change.id) if item.change else None])
        )
        subject = item.wave.name if item.wave else subject
        # Like events share a line, unless that would put one before an earlier one on its subject.
        kind, about = (_headline(item), item.reason), subject or item.reason
        if line_of.get(kind, -1) <= last_line.get(about, -1):
            line_of[kind] = len(groups)
            groups.append((*kind, []))
        last_line[about] = line_of[kind]
        groups[line_of[kind]][2].append(subject)
    lines = [
        " ".join(filter(None, [f"{headline}:", _code(some(subjects, 5)), _code(reason or "")]))
        for headline, reason, subjects in groups
    ]
    lines += (
        f"{step.purpose}: {_code(step.command)}"
        for item in transitions
        if item.wave and item.kind is Kind.STARTED
        for step in item.wave.commands
    )
    if len(lines) > _SLACK_LINES:
        lines[_SLACK_LINES:] = [f"and {len(lines) - _SLACK_LINES} more; see `reconcile status`"]
    return {"text": "\n".join([f"secret-reconciler {_code(owner)}", *lines]), "unfurl_links": False}


def _headline(transition: Transition) -> str:
    if transition.kind is Kind.WRITTEN:
        return f"{transition.word.capitalize()}d"
    if transition.wave:
        state = transition.word.removeprefix("wave-").replace("-", " ")
        return f"Wave {state}" if transition.kind is Kind.STARTED else f"Wave no longer {state}"
    word = (
        f"{transition.word} ({transition.change.hold})"
        if transition.change and transition.change.hold
        else transition.word
    )
    if transition.kind is Kind.STARTED:
        return word.capitalize()
    return "Problem resolved" if word == "problem" else f"No longer {word}"


def _code(text: str) -> str:
    """In a code span, and so escaped, users' text can be no link, mention or markup."""
    plain = printable(text)[:_SLACK_LINE_LENGTH].replace("`", "'")
    escaped = plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"`{escaped}`" if escaped else ""
