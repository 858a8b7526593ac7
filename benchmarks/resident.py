"""The daemon: how soon it reacts, and what it costs to keep."""

import os
from contextlib import ExitStack

from benchmarks import peers
from benchmarks.corpus import Corpus, fresh_data, name_of
from benchmarks.measure import at_most, medians, timed, under
from benchmarks.product import Arrivals, Daemon, configure, once, one_cluster
from sandbox.servers import running_clusters

IDLE_SECONDS = 70  # Long enough for a poll, and for every watch to be renewed.


def reaction(folder, rounds):
    corpus = Corpus(folder, 1000)
    os.environ["SOPS_AGE_KEY_FILE"] = str(corpus.key_file)
    with running_clusters("one") as (server,):
        ours, theirs = server.create_namespace(), server.create_namespace()
        with Daemon(
            corpus, configure(corpus, one_cluster(server), default_namespace=ours)
        ) as daemon:
            daemon.await_clusters(1)
            arrivals = Arrivals([server], name_of(0))

            def edit():
                server.edit_secret(ours, name_of(0), fresh_data())

            def measure():
                took = {"push": rotation(corpus, daemon, arrivals, [ours])}
                took["unit"] = timed(
                    lambda: peers.sops_piped_to_kubectl(server, theirs, corpus.files[0])
                )
                daemon.await_quiet()
                return took | {"edit": arrivals.seconds_until([ours], edit, changes=2)}

            took = medians(3 * rounds, measure)
            unit = "`sops decrypt \\| kubectl apply` of one file", took["unit"]
            yield at_most("Webhook to applied, among 1,000", took["push"], *unit, 2)
            yield at_most("Hand edit to repaired, among 1,000", took["edit"], *unit, 1)
            daemon.await_quiet()
            yield under(
                "Idle with 1,000 Secrets", daemon.idle_percent(IDLE_SECONDS), "% of a core", 1
            )


def ten_thousand(folder, rounds):
    corpora = {size: Corpus(folder / str(size), size) for size in (100, 1000, 10_000)}

    def one_shot():
        took = {}
        for size in (1000, 10_000):
            with running_clusters("one") as (server,):  # Or the few would be listed among the many.
                peers.warm_up(server)
                home = server.create_namespace()
                config = configure(corpora[size], one_cluster(server), default_namespace=home)
                took["apply", size] = once(config, f"{size} created", "--apply").seconds
                took["preview", size] = once(config, f"{size} unchanged").seconds
        return took

    took = medians(rounds, one_shot)
    for verb, work in (("apply", "First apply of 10,000"), ("preview", "Preview of 10,000")):
        yield at_most(work, took[verb, 10_000], "of 1,000", took[verb, 1000], 11)
    with running_clusters("one") as (server,), ExitStack() as stack:
        homes, daemons = {size: server.create_namespace() for size in (100, 10_000)}, {}
        for size, home in homes.items():
            config = configure(corpora[size], one_cluster(server), default_namespace=home)
            daemons[size] = stack.enter_context(Daemon(corpora[size], config))
            daemons[size].await_clusters(1)
        arrivals = Arrivals([server], name_of(0))
        took = medians(
            3 * rounds,
            lambda: {
                size: rotation(corpora[size], it, arrivals, [homes[size]])
                for size, it in daemons.items()
            },
        )
        yield at_most("Webhook to applied, among 10,000", took[10_000], "among 100", took[100], 2)
        yield under("Daemon's peak memory with 10,000", daemons[10_000].peak_mib(), " MiB", 250)


def rotation(corpus, daemon, arrivals, namespaces):
    daemon.await_quiet()
    corpus.rotate()
    return arrivals.seconds_until(namespaces, daemon.hook)
