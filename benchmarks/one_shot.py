"""`reconcile --once`, as a whole process."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks import peers
from benchmarks.corpus import Corpus, name_of
from benchmarks.measure import Row, at_most, faster, medians, run, timed, under
from benchmarks.product import COMMAND, configure, once, one_cluster
from sandbox.client import unique
from sandbox.servers import running_clusters, running_etcd
from tests.support.cluster import Cluster


def start_up(folder, rounds):
    commands = {flag: (COMMAND, flag) for flag in ("--help", "--version")}
    commands["python"] = (sys.executable, "-c", "pass")
    took = medians(5 * rounds, lambda: {name: run(*it).seconds for name, it in commands.items()})
    for flag in ("--help", "--version"):
        yield at_most(f"`reconcile {flag}`", took[flag], "`python -c pass`", took["python"], 10)


def thousand(folder, rounds):
    corpus = Corpus(folder, 1000)
    os.environ["SOPS_AGE_KEY_FILE"] = str(corpus.key_file)
    with running_etcd() as etcd, closing(Cluster(etcd, "one")) as server:
        server.start()

        def floor():
            namespace = server.create_namespace()
            return peers.floor_seconds([(server, namespace, name_of(n)) for n in range(1000)])

        def measure():
            config = configure(
                corpus, one_cluster(server), default_namespace=server.create_namespace()
            )
            took = {"floor": floor()}
            first = once(config, "1000 created", "--apply")
            again = sorted(once(config, "1000 unchanged") for _ in range(5))[2]
            namespace, plain = server.create_namespace(), []
            sops = timed(lambda: plain.append(peers.sops_decrypt(corpus.files)))
            for verb in ("apply", "diff"):
                took[verb] = sops + timed(
                    lambda verb=verb: peers.kubectl(server, namespace, verb, plain[0])
                )
            took["flux"] = peers.flux_diff_seconds(server, folder, plain[0])
            return took | {
                "first": first.seconds,
                "again": again.seconds,
                "mib": max(first.mib, again.mib),
            }

        peers.warm_up(server)
        took = medians(rounds, measure)
        work = "First apply of 1,000 Secrets"
        yield at_most(work, took["first"], "floor", took["floor"], 1.25)
        yield faster(work, took["first"], "sops + kubectl apply", took["apply"], 5)
        work = "Preview of 1,000 unchanged"
        yield faster(work, took["again"], "sops + kubectl diff", took["diff"], 30)
        yield faster(work, took["again"], "flux diff, already decrypted", took["flux"])
        yield under("Peak memory of either", took["mib"], " MiB", 150)
        yield _among_helm_releases(corpus, server, took["mib"])


def set_one_key(folder, rounds):
    corpus = Corpus(folder, 1000)
    with running_clusters("one") as (server,):
        namespace = server.create_namespace()
        config = configure(corpus, one_cluster(server), default_namespace=namespace)
        keyless = configure(
            corpus, one_cluster(server), default_namespace=namespace, keys={"age_files": []}
        )
        once(config, "1000 created", "--apply")

        def set_with(given, number):
            words = ("set", f"{namespace}/{name_of(number)}", "added", "--generate")
            usage = run(COMMAND, *words, "--config", given, "--worktree", corpus.repo)
            assert "Reaches: the cluster one" in usage.output, usage.output
            return usage.seconds

        def measure():
            preview = once(config, "1000 unchanged").seconds
            return {"preview": preview, "key": set_with(config, 1), "none": set_with(keyless, 2)}

        took = medians(3 * rounds, measure)
    for work, name in (("`set` among 1,000", "key"), ("The same without a private key", "none")):
        yield at_most(work, took[name], "their preview", took["preview"], 1)


def fan_out(folder, rounds):
    corpus = Corpus(folder, 1, {"secret-reconciler/namespaces": "team-*"})
    with running_clusters("one") as (server,), ThreadPoolExecutor(8) as threads:
        namespaces = list(threads.map(server.create_namespace, [f"team-{n}" for n in range(2000)]))

        def measure():
            name = unique("floor")
            floor = peers.floor_seconds([(server, namespace, name) for namespace in namespaces])
            ours = once(configure(corpus, one_cluster(server)), "2000 created", "--apply")
            list(
                threads.map(
                    lambda namespace: server.delete_secret(namespace, name_of(0)), namespaces
                )
            )
            return {"floor": floor, "ours": ours.seconds}

        peers.warm_up(server)
        took = medians(rounds, measure)
    yield at_most("One Secret to 2,000 namespaces", took["ours"], "floor", took["floor"], 1.5)


def _among_helm_releases(corpus, server, usual_mib):
    namespace = server.create_namespace()
    for number in range(400):
        release = {"release": os.urandom(256 * 1024)}
        server.create_secret(namespace, f"sh.helm.release.v1.app.v{number}", release)
    config = configure(corpus, one_cluster(server), default_namespace=namespace)
    mib = max(once(config, "1000 created", "--apply").mib, once(config, "1000 unchanged").mib)
    work = "The same beside 100 MiB of Helm releases"
    return Row(
        work,
        f"{mib:.3g} MiB",
        f"without them: {usual_mib:.3g} MiB",
        f"{mib / usual_mib:.2f} times as much",
    )
