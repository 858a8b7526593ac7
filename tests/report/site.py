"""The fleet page on loopback, behind a path prefix."""

import threading

from cheroot import wsgi

from reconciler.report.page import CONTENT_SECURITY_POLICY, assets, render_page
from tests.report.samples import NOON

PREFIX = "/behind/a/prefix"


class Site:
    """Serves `state`, which a test may replace at any time. With none, it answers 503."""

    def __init__(self, state):
        self.state = state
        self._server = wsgi.Server(("127.0.0.1", 0), self._answer, shutdown_timeout=0.1)
        self._server.expiration_interval = 0.05  # How soon it notices `stop`.
        self._thread = threading.Thread(target=self._server.serve)

    def __enter__(self):
        self._server.prepare()
        self._thread.start()
        self.url = f"http://127.0.0.1:{self._server.bind_addr[1]}{PREFIX}/"
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._server.stop()
        self._thread.join()

    def _answer(self, environ, start_response):
        files = {PREFIX + path: asset for path, asset in assets().items()}
        status, kind, body = "200 OK", "text/html; charset=utf-8", b""
        if (state := self.state) is None:
            status = "503 Service Unavailable"
        elif environ["PATH_INFO"] == f"{PREFIX}/":
            body = render_page(state, environ["QUERY_STRING"], NOON).encode()
        elif environ["PATH_INFO"] in files:
            kind, body = files[environ["PATH_INFO"]]
        else:
            status = "404 Not Found"
        policy = ("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        start_response(status, [("Content-Type", kind), policy])
        return [body]
