"""Clusters at a distance: round trips in turn, bytes read, and memory with large values."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import yaml

from benchmarks import peers
from benchmarks.corpus import Corpus, name_of
from benchmarks.lockstep import Lockstep
from benchmarks.measure import Row, faster, timed, under
from benchmarks.product import Daemon, configure, once, one_cluster
from sandbox.client import secret_manifest, secret_path, unique
from sandbox.distance import Distance
from sandbox.kubelet import create_workload
from sandbox.process import eventually
from sandbox.proxy import FaultProxy
from sandbox.servers import running_clusters

_ROUND_TRIP = 0.1
_PREFIX = "secret-reconciler/"


def distant(folder, rounds):
    with (
        running_clusters("one") as (server,),
        Distance(server, _ROUND_TRIP) as far,
        Lockstep(server, _ROUND_TRIP) as lockstep,
    ):
        peers.warm_up(server)
        links, tenants = (lockstep, far), _namespaces(server, "tenant", 50)
        yield from _apply_and_delete(folder / "apply", server, links)
        yield from _restarts(folder / "restarts", server, links, tenants)
        yield from _pushes(folder / "pushes", min(2, rounds), server, tenants)
        yield from _large_value(folder / "large", server, far)


def _turns(work, turns, seconds, limit=None):
    result, target = f"{turns} round trips in turn", f"at most {limit}" if limit else ""
    is_met = turns <= (limit or turns)
    return Row(f"At 100 ms: {work}", f"{seconds:.3g} s", "", result, target, is_met)


def _measure(links, configs, expected, *flags, prepare=lambda: None):
    """Counts the round trips of one run in simulated time, and times another in real time."""
    prepare()
    turns = links[0].count(configs[0], expected, *flags)
    prepare()
    return turns, once(configs[1], expected, *flags).seconds


def _namespaces(server, prefix, count):
    with ThreadPoolExecutor(8) as threads:
        names = [f"{prefix}-{number}" for number in range(count)]
        return list(threads.map(lambda it: server.create_namespace(it, {"role": prefix}), names))


def _apply_and_delete(folder, server, links):
    corpus, far = Corpus(folder, 300), links[1]
    os.environ["SOPS_AGE_KEY_FILE"] = str(corpus.key_file)
    prune = {"secrets": "delete", "max_deletions": 100}
    configs = [
        configure(corpus, one_cluster(it), default_namespace=server.create_namespace(), prune=prune)
        for it in links
    ]
    turns, ours = _measure(links, configs, "300 created", "--apply")
    yield _turns("first apply of 300", turns, ours, 20)
    home = server.create_namespace()
    far.reset()
    theirs = timed(lambda: peers.kubectl(far, home, "apply", peers.sops_decrypt(corpus.files)))
    peer = f"sops + kubectl apply, {far.round_trips} in turn"
    yield faster("At 100 ms: first apply of 300", ours, peer, theirs, 12)
    for file in corpus.files[:100]:
        file.unlink()
    corpus.add({})
    yield _turns("deleting 100", *_measure(links, configs, "100 deleted", "--apply"), 35)


def _restarts(folder, server, links, tenants):
    annotations = {f"{_PREFIX}namespace-selector": "role=tenant", f"{_PREFIX}restart": "true"}
    corpus = Corpus(folder, 1, annotations)
    settings = {"name": unique("bench"), "restart_workloads": True}
    once(configure(corpus, one_cluster(server), **settings), "50 created", "--apply")
    for namespace in tenants:
        create_workload(server, namespace, "web", name_of(0))
    configs = [configure(corpus, one_cluster(it), **settings) for it in links]
    figures = _measure(links, configs, "50 updated", "--apply", prepare=corpus.rotate)
    assert {it["metadata"]["generation"] for it in server.list("/apis/apps/v1/deployments")} == {3}
    yield _turns("rotation with restarts in 50 namespaces", *figures, 30)
    entries = (one_cluster(it)[0] | {"namespaces": tenants} for it in links)
    configs = [configure(corpus, [it], **settings) for it in entries]
    figures = _measure(links, configs, "50 unchanged")
    yield _turns("preview with 50 `namespaces` and a selector", *figures)


def _pushes(folder, rounds, server, tenants):
    """One daemon has every feature that reads from the cluster, and the others add to that."""
    corpus, home = Corpus(folder, 20), tenants[0]
    server.delete(secret_path(home))  # They may be another owner's.
    owner = server.create(f"/api/v1/namespaces/{home}/configmaps", {"metadata": {"name": "owner"}})
    owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": owner["metadata"]["name"]}]
    server.create_secret(home, "source", {"a": "1"})

    def marked(name, namespace, annotation, text, data=None):
        return secret_manifest(namespace, name, data, annotations={_PREFIX + annotation: text})

    others = [
        marked("fanned", None, "namespace-selector", "role=tenant", {"a": "1"}),
        marked("copy", home, "copy-from", f"one/{home}/source"),
        secret_manifest(home, "owned", {"a": "1"}, metadata={"ownerReferences": owners}),
        *(marked(f"waits-{it}", it, "metadata-only", "true") for it in tenants[:20]),
    ]
    corpus.add({corpus.repo / "others.yaml": yaml.safe_dump_all(others)})
    create_workload(server, home, "user", name_of(19))
    place = {"cluster": "one", "namespace": home}
    common = {
        "name": unique("bench"),
        "default_namespace": home,
        "allow_plaintext": True,
        "copy_sources": ["*/*/*"],
        "prune": {"secrets": "delete", "in_use": "hold"},
    }
    cases = [
        ("a selector, an owner, a copy, 20 waiting and 1 in use", {}, {}),
        ("the same and 50 `namespaces`", {"namespaces": tenants}, {}),
        ("the same and a rollout", {"namespaces": tenants}, {"rollout": {"state": place}}),
        (
            "the same and replicas",
            {"namespaces": tenants},
            {"rollout": {"state": place}, "high_availability": place},
        ),
    ]
    for index, (work, entry, settings) in enumerate(cases):
        with FaultProxy(server) as proxy, Distance(proxy, _ROUND_TRIP) as far:
            config = configure(corpus, [one_cluster(far)[0] | entry], **common, **settings)
            with closing(Daemon(corpus, config)) as daemon:
                daemon.await_clusters(1)
                if corpus.files[19].exists():
                    corpus.files[19].unlink()
                    corpus.add({})
                    _push(corpus, daemon, proxy, far)
                samples = [_push(corpus, daemon, proxy, far) for _ in range(rounds)]
                turns, seconds, few = map(min, zip(*samples, strict=True))
                yield _turns(f"one push, with {work}", turns, seconds, 2)
                if index == 0:
                    _add_foreign_secrets(server, tenants[:20], 2000)
                    more = min(_push(corpus, daemon, proxy, far)[2] for _ in range(rounds))
                    sides = f"{more / 1000:.3g} kB", f"without them: {few / 1000:.3g} kB"
                    result = f"{more / few:.2f} times as much", "at most 1.2", more <= 1.2 * few
                    yield Row("Bytes that it reads, beside 2,000 other Secrets", *sides, *result)


def _push(corpus, daemon, proxy, far):
    """Returns the round trips and seconds until the write is sent, and the bytes of its pass."""
    seen = []

    def note_write(request):
        if request.is_write and request.name == name_of(0):
            requests = [it for it in proxy.requests[: request.index + 1] if it.time >= began]
            # Only the distance's own count, which is an upper bound, includes handshakes.
            turns = far.round_trips + 1 if far.connections else _in_turn(requests)
            seen.append((turns, time.monotonic() - began))

    def is_between_retries():
        """Those for the waiting Secrets are not part of the push."""
        last = next(it for it in reversed(proxy.requests) if it.resource != "leases")
        return time.monotonic() - last.time > 1.3

    corpus.rotate()
    eventually(is_between_retries)
    passes, began, proxy.rule = _passes(daemon), time.monotonic(), note_write
    far.reset()
    daemon.hook()
    eventually(lambda: seen and _passes(daemon) > passes)
    return *seen[0], far.bytes_read


def _in_turn(requests):
    """The most requests that arrived a round trip apart. No write waits for an Event or a Lease."""
    turns, earliest = 0, 0.0
    for it in requests:
        if it.time >= earliest and not it.is_watch and it.resource not in ("events", "leases"):
            turns, earliest = turns + 1, it.time + _ROUND_TRIP
    return turns


def _passes(daemon):
    return daemon.log.read_text().count(" info reconciled ")


def _add_foreign_secrets(server, namespaces, count):
    peers.floor_seconds([(server, namespaces[n % 20], f"other-{n}") for n in range(count)])


def _large_value(folder, server, far):
    corpus, work = Corpus(folder, 1), "One 900 KB value in 300 namespaces"
    namespaces = _namespaces(server, "large", 300)
    fan_out = {f"{_PREFIX}namespaces": "large-*"}
    manifest = secret_manifest(None, "bundle", {"a": os.urandom(900_000)}, annotations=fan_out)
    corpus.add({corpus.repo / "bundle.yaml": yaml.safe_dump(manifest)})
    corpus.files[0].unlink()
    corpus.add({})
    settings = {"name": unique("bench"), "allow_plaintext": True}
    with closing(Daemon(corpus, configure(corpus, one_cluster(far), **settings))) as daemon:
        daemon.wait_until(lambda: daemon.log.read_text().count(" written ") >= 300, 900)
        yield under(f"{work}: the daemon's first apply", daemon.peak_mib(), " MiB", 200)
    for kind, entry in (
        ("a preview", {}),
        ("the same with `namespaces`", {"namespaces": namespaces}),
    ):
        config = configure(corpus, [one_cluster(far)[0] | entry], **settings)
        yield under(f"{work}: {kind}", once(config, "300 unchanged").mib, " MiB", 200)
