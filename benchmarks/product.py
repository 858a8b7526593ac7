"""The product, run as its users run it, and a watch that tells when its writes arrive."""

import hashlib
import hmac
import json
import queue
import re
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import urllib3

from benchmarks.measure import MIB, run
from sandbox.client import unique
from sandbox.process import Port, Service, eventually

COMMAND = Path(sys.executable).with_name("reconcile")

_SECRET = b"benchmark"


def configure(corpus, clusters, **settings):
    """A config with an owner of its own. `clusters` are entries of that section."""
    file = corpus.repo.parent / f"{unique('config')}.json"
    common = {
        "name": unique("bench"),
        "source": {"url": str(corpus.repo)},
        "keys": {"age_files": [str(corpus.key_file)]},
        "clusters": clusters,
    }
    file.write_text(json.dumps(common | settings))
    return file


def one_cluster(server):
    return [{"name": "one", "kubeconfig": str(server.kubeconfig)}]


def once(config, expected, *flags):
    usage = run(COMMAND, "--once", "--config", config, *flags)
    assert expected in usage.output.replace(",", ""), usage.output[-2000:]
    return usage


class Daemon(Service):
    """It fetches over a transport, into its cache, as from a git host."""

    def __init__(self, corpus, config):
        self._status, self._hook = Port(), Port()
        (secret_file := config.with_suffix(".secret")).write_bytes(_SECRET)
        settings = json.loads(config.read_text()) | {
            "source": {"url": corpus.repo.as_uri()},
            "server": {"listen": self._status.address},
            "webhook": {"listen": self._hook.address, "secret_file": str(secret_file)},
        }
        self._clusters = len(settings["clusters"])
        self._config = config.with_suffix(".daemon.json")
        self._config.write_text(json.dumps(settings))
        super().__init__([COMMAND, "--apply", "--config", self._config], config.with_suffix(".log"))
        self._process = psutil.Process(self.pid)

    def close(self):
        self.terminate()
        self.wait()
        super().close()
        self._status.close()
        self._hook.close()

    def await_clusters(self, count):
        self.wait_until(lambda: self.log.read_text().count(" info reconciled ") >= count, 1800)
        self.await_quiet()

    def reload(self, clusters, unreachable):
        """Returns when it has settled, with that many of the clusters unreachable."""
        fresh = self._config.with_suffix(".new")
        fresh.write_text(json.dumps(json.loads(self._config.read_text()) | {"clusters": clusters}))
        fresh.replace(self._config)

        def has_settled():
            time.sleep(1)
            page = urllib3.request("GET", f"http://{self._status.address}/metrics").data.decode()
            states = Counter(re.findall(r'_cluster_state\{.*state="(\w+)"\} 1', page))
            return states == Counter(ok=len(clusters) - unreachable, unreachable=unreachable)

        self.wait_until(has_settled, 300)
        self.await_quiet()

    def await_quiet(self):
        def is_quiet():
            before = self._cpu_seconds()
            time.sleep(2.2)  # Events are sent two seconds after their writes.
            # Each cluster's watch is renewed about once a minute.
            return self._cpu_seconds() - before < 0.05 + 0.0003 * self._clusters

        eventually(is_quiet, 300)

    def hook(self):
        signature = hmac.new(_SECRET, b"{}", hashlib.sha256).hexdigest()
        headers = {"X-Hub-Signature-256": f"sha256={signature}"}
        url = f"http://{self._hook.address}/webhook"
        assert urllib3.request("POST", url, body=b"{}", headers=headers).status == 202

    def idle_percent(self, seconds):
        """Of one core, children included. It must write nothing meanwhile."""
        writes, before = self.log.read_text().count(" written "), self._cpu_seconds()
        time.sleep(seconds)
        assert self.log.read_text().count(" written ") == writes
        return 100 * (self._cpu_seconds() - before) / seconds

    def peak_mib(self):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / MIB

    def resources(self):
        return f"{self._process.num_threads():,} threads, {self._process.num_fds():,} open files"

    def _cpu_seconds(self):
        return sum(self._process.cpu_times()[:4])


class Arrivals:
    """Changes to the Secrets of one name, on any of the servers."""

    def __init__(self, servers, name):
        self._seen = queue.SimpleQueue()
        for server in servers:
            query = {"fieldSelector": f"metadata.name={name}"}
            version = server.get("/api/v1/secrets", **query)["metadata"]["resourceVersion"]
            stream = server.open(
                "GET", "/api/v1/secrets", watch=1, resourceVersion=version, **query
            )
            threading.Thread(target=self._follow, args=(stream,), daemon=True).start()

    def seconds_until(self, namespaces, trigger, changes=1):
        """From `trigger` until the Secret has changed that often in each of the namespaces."""
        return self.seconds_for_each(namespaces, trigger, changes)[-1]

    def seconds_for_each(self, namespaces, trigger, changes=1):
        """The same for each namespace, the quickest first."""
        left, took, began = dict.fromkeys(namespaces, changes), [], time.perf_counter()
        trigger()
        while left:
            when, namespace = self._seen.get(timeout=120)
            if when > began and namespace in left:
                left[namespace] -= 1
                if not left[namespace]:
                    del left[namespace]
                    took.append(when - began)
        return sorted(took)

    def _follow(self, stream):
        pending = b""
        with suppress(urllib3.exceptions.HTTPError):  # The server goes away in the end.
            while chunk := stream.read1(1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    namespace = json.loads(line)["object"]["metadata"].get("namespace")
                    self._seen.put((time.perf_counter(), namespace))
