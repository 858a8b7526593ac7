"""The status listener: probes, metrics, the report and the page. It is read-only."""

import base64
import hmac
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

from reconciler.daemon.server.http import respond, send_headers
from reconciler.daemon.status import metrics
from reconciler.daemon.status.health import HealthChecks
from reconciler.daemon.status.store import StatusStore
from reconciler.model.report import Report
from reconciler.model.selector import Selector
from reconciler.model.usage import Health
from reconciler.report import page
from reconciler.report.document import Document, json_chunks
from reconciler.source.history import History


@dataclass(frozen=True, slots=True)
class StatusApp:
    store: StatusStore
    metrics: metrics.Metrics
    token: Callable[[], str | None]
    wedged: Callable[[], list[str]]
    is_ready: Callable[[], bool]
    history_since: Callable[[float, str], History | None]
    health: HealthChecks
    page_state: Callable[[str], page.FleetState]  # For a query string.

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if method not in ("GET", "HEAD"):
            return respond(
                start, HTTPStatus.METHOD_NOT_ALLOWED, "use GET\n", headers=[("Allow", "GET, HEAD")]
            )
        body = (
            self._guarded(path, environ, start)
            if path in ("/", "/status")
            else self._open(path, start)
        )
        return [] if method == "HEAD" else body

    def _open(self, path: str, start: StartResponse) -> list[bytes]:
        if path == "/healthz":
            if wedged := self.wedged():
                return respond(
                    start, HTTPStatus.SERVICE_UNAVAILABLE, f"wedged: {', '.join(wedged)}\n"
                )
            return respond(start, HTTPStatus.OK, "ok\n")
        if path == "/readyz":
            if not self.is_ready():
                return respond(start, HTTPStatus.SERVICE_UNAVAILABLE, "no commit is loaded yet\n")
            return respond(start, HTTPStatus.OK, "ok\n")
        if path == "/metrics":
            return respond(start, HTTPStatus.OK, self.metrics.render(), metrics.CONTENT_TYPE)
        if asset := page.assets().get(path):
            return respond(start, HTTPStatus.OK, asset.body, asset.content_type)
        return respond(
            start, HTTPStatus.NOT_FOUND, "try /, /status, /metrics, /healthz or /readyz\n"
        )

    def _guarded(
        self, path: str, environ: WSGIEnvironment, start: StartResponse
    ) -> Iterable[bytes]:
        token, offered = self.token(), _offered_token(environ.get("HTTP_AUTHORIZATION", ""))
        if token and not hmac.compare_digest(token.encode(), offered):
            challenge = [("WWW-Authenticate", 'Basic realm="secret-reconciler"')]
            if "HTTP_X_REQUESTED_WITH" in environ:  # The page's refresh, which a login would stall.
                challenge = []
            advice = "send the token as a Bearer token, or as the password with any user name\n"
            return respond(start, HTTPStatus.UNAUTHORIZED, advice, headers=challenge)
        query_string = environ.get("QUERY_STRING", "")
        if path == "/status":
            return self._status(query_string, start)
        html = page.render_page(self.page_state(query_string), query_string, datetime.now(UTC))
        headers = [
            ("Content-Security-Policy", page.CONTENT_SECURITY_POLICY),
            ("Referrer-Policy", "no-referrer"),
        ]
        return respond(start, HTTPStatus.OK, html, "text/html; charset=utf-8", headers)

    def _status(self, query_string: str, start: StartResponse) -> Iterable[bytes]:
        query = parse_qs(query_string)
        try:
            selector = Selector.parse(query["selector"][-1]) if "selector" in query else None
        except ValueError as error:
            return respond(start, HTTPStatus.BAD_REQUEST, f"selector {error}\n")
        report = self.store.report(query.get("cluster", ()), selector)
        extra: Document = {}
        if "wait" in query:
            commit, waited = query["wait"][-1], query.get("waited", ["0"])[-1]
            if not (re.fullmatch("[0-9a-f]{7,64}", commit) and re.fullmatch("[0-9]{1,12}", waited)):
                advice = "wait takes a commit id, and waited a number of milliseconds\n"
                return respond(start, HTTPStatus.BAD_REQUEST, advice)
            since = time.monotonic() - int(waited) / 1000
            with_health = "healthy" in query
            report, extra["wait"] = self._awaited(report, commit, since, with_health=with_health)
        extra["revisions"] = self.store.revisions()
        send_headers(start, HTTPStatus.OK, "application/json")
        return (chunk.encode() for chunk in json_chunks(report, extra))

    def _awaited(
        self, report: Report, commit: str, since: float, *, with_health: bool
    ) -> tuple[Report, Document]:
        """Returns the report with the writes of `commit`, and the document's `wait` field."""
        if (history := self.history_since(since, commit)) is None:
            return report, {"fetched": False, "found": False, "reached": []}
        report, reached = self.store.awaited(report, commit, history)
        wait: Document = {"fetched": True, "found": bool(history.find(commit)), "reached": reached}
        if stopped := self.store.stopped(commit, history):
            wait["stopped"] = stopped
        if with_health:
            wait["health"] = {
                it.name: _health_document(
                    self.health.ask(it, self.store.changed_by(it, commit, history), since)
                )
                for it in report.clusters
                if it.name in reached
            }
        return report, wait


def _health_document(health: Health | None) -> Document | None:
    if health is None:
        return None
    return {"state": health.state.value, "reason": str(health), "untested": list(health.untested)}


def _offered_token(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
