"""A rollout with no soak: what a wave adds, once the workloads before it are healthy."""

import json
import time

from benchmarks.corpus import Corpus, name_of
from benchmarks.measure import medians, under
from benchmarks.product import Arrivals, Daemon, configure
from sandbox.kubelet import Kubelet, create_workload, workload_path
from sandbox.process import eventually
from sandbox.servers import running_clusters

_COUNTS = ("replicas", "updatedReplicas", "availableReplicas")


def waves(folder, rounds):
    corpus = Corpus(folder, 1000, {"secret-reconciler/restart": "true"})
    with running_clusters("one", workloads=True) as (server,), Kubelet(server) as kubelet:
        first, second = homes = [server.create_namespace() for _ in range(2)]
        access = {"kubeconfig": str(server.kubeconfig)}
        config = configure(
            corpus,
            [{"name": it, "namespaces": [it], **access} for it in homes],
            layers=[{"path": "", "clusters": f"name={it}", "namespace": it} for it in homes],
            restart_workloads=True,
            rollout={
                "state": {"cluster": first, "namespace": first},
                "waves": [{"name": "first", "clusters": f"name={first}"}],
            },
        )
        with Daemon(corpus, config) as daemon:
            daemon.await_clusters(2)
            create_workload(server, first, "web", name_of(0))
            arrivals = Arrivals([server], name_of(0))

            def until_healthy():
                """Follows a watch, since polling would see it late and flatter the result."""
                path = workload_path(first, "web").removesuffix("/web")
                old = server.get(f"{path}/web")["metadata"]
                events = server.open("GET", path, watch=1, resourceVersion=old["resourceVersion"])
                daemon.hook()
                for line in events:
                    found = json.loads(line)["object"]
                    status = found["status"]
                    counts = {status.get(it) for it in _COUNTS}
                    if status["observedGeneration"] > old["generation"] and counts == {1}:
                        events.close()
                        return time.perf_counter()
                raise AssertionError("the watch ended")

            def measure():
                eventually(lambda: kubelet.running(first))
                daemon.await_quiet()
                corpus.rotate()
                began, healthy = time.perf_counter(), []
                took = arrivals.seconds_until([second], lambda: healthy.append(until_healthy()))
                return {"wave": began + took - healthy[0]}

            took = medians(3 * rounds, measure)["wave"]
            work = "Rollout among 1,000: from a healthy Deployment to the next wave's write"
            yield under(work, 1000 * took, " ms", 1000)
