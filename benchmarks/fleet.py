"""One daemon with hundreds of targets."""

import socket
import statistics
from contextlib import ExitStack
from functools import partial
from itertools import cycle

from benchmarks import peers
from benchmarks.corpus import Corpus, name_of
from benchmarks.many_targets import SETTINGS, filled_targets
from benchmarks.measure import at_most, medians, under
from benchmarks.product import Arrivals, Daemon, configure
from benchmarks.resident import IDLE_SECONDS, rotation
from sandbox.distance import Distance
from sandbox.process import Port

_SECRETS = 200
_FEW, _MANY, _LOST = 200, 1000, 20
_DISTANT, _BULK = 100, 32


def two_hundred(folder, rounds):
    corpus = _corpus(folder)
    with filled_targets(corpus, _FEW) as targets, Port() as dead, Port() as silent:
        silent.listen(socket.SOMAXCONN)  # Connections are made, and never answered.
        servers, entries = targets.servers, targets.entries
        lost = [
            entry | {"kubeconfig": str(servers[0].kubeconfig_for({}, server=f"https://{address}"))}
            for entry, address in zip(entries[:_LOST], cycle([dead.address, silent.address]))
        ]
        floor = partial(peers.floor_seconds, [(*place, "floor") for place in targets.places])
        with _daemon(corpus, entries) as daemon:
            daemon.await_clusters(_FEW)
            assert " written " not in daemon.log.read_text()
            # The floor's writes are watched as ours are, since that costs the servers too.
            arrivals, _ = Arrivals(servers, name_of(0)), Arrivals(servers, "floor")
            rotate = partial(rotation, corpus, daemon, arrivals)
            floor()
            rotate(targets.names)  # It connects, as the floor has.
            took = medians(
                3 * rounds,
                lambda: {"all": rotate(targets.names), "floor": daemon.await_quiet() or floor()},
            )
            work = "200 targets of 200 Secrets"
            yield at_most(f"{work}: one rotation", took["all"], "floor", took["floor"], 2)
            yield under(f"{work}: idle", daemon.idle_percent(IDLE_SECONDS), "% of a core", 3)
            yield under(f"{work}: peak memory", daemon.peak_mib(), " MiB", 500)
            times = {0: [], _LOST: []}
            for count in (_LOST, 0) * rounds:
                daemon.reload(lost[:count] + entries[_LOST:], unreachable=count)
                times[count] += (rotate(targets.names[_LOST:]) for _ in range(3))
        whole, maimed = map(statistics.median, times.values())
        work = "With 10 dead and 10 silent: a rotation of the other 180"
        yield at_most(work, maimed, "those 180 alone", whole, 1.2)


def thousand(folder, rounds):
    corpus = _corpus(folder)
    with filled_targets(corpus, _MANY) as targets:
        yield from _growth(corpus, targets, rounds)


def distant(folder, rounds):
    """No cluster may have to wait while others get all the requests."""
    corpus = Corpus(folder, _BULK, {"secret-reconciler/namespaces": "*"})
    with filled_targets(corpus, _DISTANT) as targets, ExitStack() as stack:
        far = {it: stack.enter_context(Distance(it, 0.1)) for it in targets.servers}
        entries = [
            entry | {"kubeconfig": str(far[server].kubeconfig)}
            for entry, (server, _) in zip(targets.entries, targets.places, strict=True)
        ]
        daemon = stack.enter_context(_daemon(corpus, entries))
        daemon.await_clusters(_DISTANT)
        arrivals = Arrivals(targets.servers, name_of(_BULK - 1))  # The last to be sent.

        def measure():
            daemon.await_quiet()
            corpus.rotate_each(range(_BULK))
            took = arrivals.seconds_for_each(targets.names, daemon.hook)
            return {"first": took[0], "median": statistics.median(took), "last": took[-1]}

        took = medians(rounds, measure)
        for proxy in far.values():
            proxy.seconds = 0
        near = medians(rounds, measure)
    for which, seconds in took.items():
        work = f"{_BULK} Secrets on each of {_DISTANT} targets at 100 ms: the {which} target"
        yield at_most(work, seconds, "the last with no delay", near["last"], 1.5)


def _growth(corpus, targets, rounds):
    """The same servers, with all their Secrets, serve the smaller fleet too."""
    arrivals, work = Arrivals(targets.servers, name_of(0)), "1,000 targets of 200 Secrets"

    def measure(daemon, count):
        daemon.await_clusters(count)
        names = targets.names[:count]
        rotate = partial(rotation, corpus, daemon, arrivals, names)
        delete = partial(_deletion, corpus, daemon, targets.servers, names)
        rotate()  # It opens the connections for writes.
        return {
            "one rotation": statistics.median(rotate() for _ in range(max(3, rounds))),
            "one deletion": statistics.median(delete() for _ in range(rounds)),
        }

    with _daemon(corpus, targets.entries) as daemon:
        many = measure(daemon, _MANY)
        daemon.await_quiet()
        yield under(f"{work}: idle", daemon.idle_percent(IDLE_SECONDS), "% of a core", 10)
        yield under(f"{work}: peak memory", daemon.peak_mib(), " MiB", 1024, daemon.resources())
    with _daemon(corpus, targets.entries[:_FEW]) as daemon:
        few = measure(daemon, _FEW)
    for change, seconds in many.items():
        yield at_most(f"{work}: {change}", seconds, "on 200 targets", few[change], 6)


def _corpus(folder):
    return Corpus(folder, _SECRETS, {"secret-reconciler/namespaces": "*"})


def _daemon(corpus, entries):
    return Daemon(corpus, configure(corpus, entries, **SETTINGS))


def _deletion(corpus, daemon, servers, namespaces):
    file = corpus.files.pop()
    arrivals = Arrivals(servers, file.stem)
    daemon.await_quiet()
    file.unlink()
    corpus.add({})
    return arrivals.seconds_until(namespaces, daemon.hook)
