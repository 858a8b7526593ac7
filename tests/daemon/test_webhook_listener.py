import base64
import hmac
import http.client
import socket
import time
import tracemalloc
from contextlib import ExitStack, closing, suppress

import pytest

from reconciler.config.fields import Address
from reconciler.config.source import SourceSettings
from reconciler.config.webhook import read_secret
from reconciler.daemon.server.http import MOST_CONNECTIONS, Listener
from reconciler.daemon.server.webhook import BODY_BYTES, webhook_app
from reconciler.model.errors import ConfigError
from reconciler.model.limits import MIB
from reconciler.source.repository import GitSource
from sandbox.process import LOOPBACK, eventually
from tests.support.git_servers import GitRepo
from tests.support.gitea import running_gitea

# The example in GitHub's documentation.
SECRET = "It's a Secret to Everybody"
BODY = b"Hello, World!"
DIGEST = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
SIGNED = {"X-Hub-Signature-256": f"sha256={DIGEST}"}
CHUNKED = b"POST /webhook HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


class Hook:
    def __init__(self):
        self.secret, self.pushes, self.results = SECRET.encode(), [], []
        app = webhook_app(lambda: self.secret, lambda: self.pushes.append(1), self.results.append)
        self.listener = Listener(Address(LOOPBACK, 0), app)

    def send(self, headers, body=BODY, method="POST", path="/webhook"):
        with closing(http.client.HTTPConnection(LOOPBACK, self.listener.port, timeout=60)) as link:
            link.request(method, path, body, headers)
            return link.getresponse().status

    def connect(self):
        return socket.create_connection((LOOPBACK, self.listener.port), timeout=60)

    def send_raw(self, *pieces):
        with self.connect() as connection:
            with suppress(ConnectionError):  # The server may have heard enough.
                for piece in pieces:
                    connection.sendall(piece)
                connection.shutdown(socket.SHUT_WR)
            return int(connection.recv(1024).split()[1])


@pytest.fixture
def hook():
    hook = Hook()
    hook.listener.start()
    yield hook
    hook.listener.stop()


def test_each_hosts_signature_is_accepted_and_only_with_the_right_secret(hook):
    hosts = [
        SIGNED,
        {"X-Hub-Signature": f"sha256={DIGEST}"},
        {"X-Gitea-Signature": DIGEST},
        {"X-Forgejo-Signature": DIGEST},
        {"X-Gitlab-Token": SECRET},
    ]
    assert [hook.send(headers) for headers in hosts] == [202] * 5
    hook.secret = b"rotated"
    assert [hook.send(headers) for headers in hosts] == [401] * 5
    assert (len(hook.pushes), hook.results) == (5, ["accepted"] * 5 + ["unauthorized"] * 5)


def test_bad_and_absent_signatures_are_refused(hook):
    wrong = [
        {},
        {"X-Hub-Signature": "sha1=" + hmac.new(SECRET.encode(), BODY, "sha1").hexdigest()},
        {"X-Hub-Signature-256": "sha256=", "X-Gitea-Signature": ""},
        {"X-Hub-Signature-256": f"sha256={DIGEST[:-1]}"},
        {"X-Hub-Signature-256": "sha256=\xff\xb5", "X-Gitlab-Token": "\xe9"},
        {"X-Gitlab-Token": ""},
    ]
    assert {hook.send(headers) for headers in wrong} | {hook.send(SIGNED, BODY + b"!")} == {401}
    hook.secret = b""
    assert hook.send({}) == 401
    assert not hook.pushes


def test_gitlabs_signature_must_be_recent_and_cover_the_id(hook):
    key = bytes(range(32))
    hook.secret = b"whsec_" + base64.b64encode(key)

    def signed(timestamp):
        digest = hmac.digest(key, f"id-1.{timestamp}.".encode() + BODY, "sha256")
        signatures = f"v1,b2xk v1,{base64.b64encode(digest).decode()}"
        return {
            "webhook-id": "id-1",
            "webhook-timestamp": str(timestamp),
            "webhook-signature": signatures,
        }

    now = int(time.time())
    assert hook.send(signed(now) | {"X-Gitlab-Token": "the former token"}) == 202
    assert hook.send(signed(now) | {"webhook-id": "id-2"}) == 401
    assert {hook.send(signed(at)) for at in (now - 3600, now + 3600, "soon", "9" * 400)} == {401}


def test_nothing_but_post_webhook_is_served(hook):
    assert hook.send(SIGNED, method="GET") == 405
    assert {hook.send(SIGNED, path=path) for path in ("/", "/metrics", "/webhook/x")} == {404}
    assert hook.pushes == hook.results == []


def test_a_chunked_body_is_verified(hook):
    assert hook.send(SIGNED, iter([BODY[:5], BODY[5:]])) == 202


def test_large_bodies_are_streamed_and_oversized_ones_refused(hook):
    piece = bytes(MIB)
    most = [piece] * (BODY_BYTES // MIB)
    signed = {"X-Gitea-Signature": hmac.new(hook.secret, b"".join(most), "sha256").hexdigest()}
    tracemalloc.start()
    try:
        assert hook.send(signed | {"Content-Length": BODY_BYTES}, iter(most)) == 202
        assert hook.send_raw(b"POST /webhook HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n") == 413
        assert hook.send_raw(CHUNKED, b"ffffffff\r\n", *most, piece) == 413
        assert hook.send_raw(CHUNKED, *most[:8]) == 400
        assert hook.send_raw(b"POST /webhook HTTP/1.1\r\nContent-Length: -1\r\n\r\n", *most) == 400
        assert hook.send_raw(b"POST / HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n", *most) == 404
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * MIB
    assert hook.results == ["accepted", "too_large", "too_large", "malformed", "malformed"]


def test_broken_requests_are_refused_quietly(hook, capfd, caplog):
    broken = [
        b"nonsense\r\n\r\n",
        b"POST /webhook HTTP/1.1\r\nContent-Length: 10\r\n\r\nshort",
        CHUNKED + b"5\r\nab",
        CHUNKED + b"2\r\nabcd\r\n0\r\n\r\n",
    ]
    assert {hook.send_raw(request) for request in broken} == {400}
    assert capfd.readouterr().err == caplog.text == ""


def test_slow_clients_neither_starve_a_real_one_nor_delay_stopping(hook):
    with ExitStack() as stack:
        slow = [stack.enter_context(hook.connect()) for _ in range(MOST_CONNECTIONS + 20)]
        for connection in slow[20:]:
            connection.sendall(b"POST /webhook HTTP/1.1\r\nContent-Length: 9\r\n\r\n")
        assert hook.send(SIGNED) == 202
        assert slow[0].recv(1024) == b""  # Dropped, where a timeout would have been answered.
        hook.listener.stop()
        assert slow[-1].recv(1024).startswith(b"HTTP/1.1 400")


def test_a_bug_in_the_app_is_a_500_and_its_message_is_not_logged(hook, caplog, capfd):
    hook.secret = type("Canary", (), {})()
    assert hook.send(SIGNED) == 500
    assert "internal error (TypeError" in caplog.text
    assert "Canary" not in caplog.text + capfd.readouterr().err


def test_a_taken_port_is_a_config_error(hook):
    with pytest.raises(ConfigError, match=rf":{hook.listener.port}: Address already in use; stop"):
        Listener(Address(LOOPBACK, hook.listener.port), None).start()


def test_the_secret_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "secret"
    with pytest.raises(ConfigError, match=r"webhook\.secret_file: cannot read"):
        read_secret(path)
    path.write_text("\ufefftwo words\r\n")
    assert read_secret(path) == b"two words"
    path.write_text("\ufeff \n")
    with pytest.raises(ConfigError, match="is empty"):
        read_secret(path)


def test_a_push_to_a_real_gitea_arrives_and_can_be_fetched(hook, tmp_path):
    repo = GitRepo(tmp_path)
    commit = repo.commit({"a": "1"})
    with running_gitea() as gitea:
        url = gitea.create_repo("secrets")
        for secret in (SECRET, ""):
            gitea.add_webhook("secrets", f"http://{LOOPBACK}:{hook.listener.port}/webhook", secret)
        gitea.push(repo.path, "secrets")
        eventually(lambda: sorted(hook.results) == ["accepted", "unauthorized"])
        with GitSource(SourceSettings(url=url, auth={"token_file": gitea.token_file})) as source:
            assert source.fetch().revision == commit
        assert gitea.statuses("secrets", commit) == []


def test_azure_devops_sends_the_secret_as_a_basic_password(hook):
    def basic(pair):
        return hook.send({"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"})

    pairs = [f"azure:{SECRET}", f":{SECRET}", f"{SECRET}:", "azure:wrong"]
    assert [*map(basic, pairs), hook.send({"Authorization": "Basic é"})] == [
        202,
        202,
        401,
        401,
        401,
    ]
