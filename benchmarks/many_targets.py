"""A fleet of namespace-restricted targets on four real API servers, already reconciled.

Writing 200,000 Secrets through the servers would take a quarter of an hour. So the product writes
one target, and what the server stored for it is copied in etcd, with other names and UIDs. Every
measurement begins with a daemon that lists all of it and finds nothing to write.
"""

import base64
import re
import uuid
from contextlib import ExitStack, closing, contextmanager

import urllib3

from benchmarks.product import configure, once
from sandbox.client import secret_path
from sandbox.process import eventually
from sandbox.servers import ApiServer, running_etcd

SETTINGS = {"name": "bench", "prune": {"secrets": "delete"}}

_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PUTS_AT_ONCE = 100  # etcd takes up to 128 in one transaction.


class Targets:
    """Each target has a namespace of its own name. All names are equally long."""

    def __init__(self, etcd, servers, count):
        self.servers, self._etcd = servers, etcd
        self.places = [(servers[n % len(servers)], f"target-{n:04d}") for n in range(count)]
        self.names = [server.create_namespace(name) for server, name in self.places]
        self.entries = [
            {"name": name, "kubeconfig": str(server.kubeconfig), "namespaces": [name]}
            for server, name in self.places
        ]

    def fill(self, corpus):
        once(configure(corpus, self.entries[:1], **SETTINGS), f"{corpus.size} created", "--apply")
        (server, model), *others = self.places
        folder = _folder(server, model)
        found = self._ask("range", key=_encode(folder + b"/"), range_end=_encode(folder + b"0"))
        stored = [[base64.b64decode(it[part]) for part in ("key", "value")] for it in found["kvs"]]
        for server, name in others:
            puts = [
                {
                    "key": _encode(key.replace(folder, _folder(server, name))),
                    "value": _encode(
                        _UID.sub(str(uuid.uuid4()).encode(), value).replace(
                            model.encode(), name.encode()
                        )
                    ),
                }
                for key, value in stored
            ]
            for start in range(0, len(puts), _PUTS_AT_ONCE):
                batch = puts[start : start + _PUTS_AT_ONCE]
                self._ask("txn", success=[{"request_put": it} for it in batch])
        for server, name in self.places[-len(self.servers) :]:  # Version 0 asks the watch cache.
            eventually(
                lambda server=server, name=name: (
                    len(server.list(secret_path(name), resourceVersion=0)) == corpus.size
                ),
                300,
            )

    def _ask(self, verb, **body):
        response = urllib3.request("POST", f"{self._etcd.url}/v3/kv/{verb}", json=body, timeout=120)
        assert response.status == 200, response.data
        return response.json()


@contextmanager
def filled_targets(corpus, count):
    with running_etcd() as etcd, ExitStack() as stack:
        servers = [stack.enter_context(closing(ApiServer(etcd, name))) for name in "abcd"]
        for server in servers:
            server.launch()
        for server in servers:
            server.start()
        targets = Targets(etcd, servers, count)
        targets.fill(corpus)
        yield targets


def _folder(server, namespace):
    return f"/{server.folder.name}/secrets/{namespace}".encode()


def _encode(content):
    return base64.b64encode(content).decode()
