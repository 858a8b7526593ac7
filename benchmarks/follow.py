"""A Flux repo of 200 Kustomization objects, read as it is."""

from concurrent.futures import ThreadPoolExecutor

import yaml

from benchmarks import peers
from benchmarks.corpus import Corpus
from benchmarks.measure import faster, medians, timed
from benchmarks.product import configure, once, one_cluster
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.model.target import Target
from reconciler.source.worktree import read_revision
from sandbox.servers import running_clusters
from tests.follow.repos import flux_object

_APPS = 200
_LAYERS = [{"path": "cluster", "follow": "flux"}]


def flux_tree(folder, rounds):
    corpus = Corpus(folder, _APPS, files_per_folder=1)
    with running_clusters("one") as (server,):
        objects = _add_flux_objects(corpus, server.create_namespace())
        config = configure(corpus, one_cluster(server), layers=_LAYERS)
        once(config, f"{_APPS} created", "--apply")

        def build_each(at_a_time):
            with ThreadPoolExecutor(at_a_time) as pool:
                list(pool.map(lambda it: peers.flux_build(corpus.repo, it), objects))

        def measure():
            ours = sorted(once(config, f"{_APPS} unchanged").seconds for _ in range(5))[2]
            return {"ours": ours, 1: timed(lambda: build_each(1)), 2: timed(lambda: build_each(2))}

        took = medians(rounds, measure)
    work = f"Preview of {_APPS} Flux Kustomizations"
    yield faster(work, took["ours"], "`flux build` of each", took[1], 10)
    yield faster(work, took["ours"], "the same, two at a time", took[2])
    took = medians(5 * rounds, lambda: _whole_and_push(corpus))
    yield faster("Their build after a one-file push", took["push"], "from nothing", took["whole"])


def _whole_and_push(corpus):
    settings = Settings(layers=_LAYERS, keys={"age_files": [str(corpus.key_file)]})
    loader, composer = CatalogLoader(settings), Composer()

    def seconds():
        def build():
            desired = composer.compose(loader.catalog(snapshot), Target("one"), None)
            assert (len(desired.secrets), desired.problems) == (_APPS, ())

        with read_revision(corpus.repo, "HEAD", settings.source) as snapshot:
            return timed(build)

    whole = seconds()
    corpus.rotate()
    return {"whole": whole, "push": seconds()}


def _add_flux_objects(corpus, namespace):
    """Each Secret becomes an app with a Deployment and a Service. Returns the objects' files."""
    settings = _manifest("v1", "ConfigMap", "settings", data={"DOMAIN": "example.com"})
    settings["metadata"]["namespace"] = "flux-system"
    files, objects = {corpus.repo / "cluster/settings.yaml": settings}, []
    for secret in corpus.files:
        app = secret.parent.name
        container = {"name": app, "image": app, "env": [{"name": "HOST", "value": "${DOMAIN}"}]}
        pods = {"template": {"spec": {"containers": [container]}}}
        resources = {
            "deployment.yaml": _manifest("apps/v1", "Deployment", app, spec=pods),
            "service.yaml": _manifest("v1", "Service", app, spec={"ports": [{"port": 80}]}),
        }
        resources["kustomization.yaml"] = {"resources": [secret.name, *resources]}
        files |= {secret.with_name(name): body for name, body in resources.items()}
        objects.append(corpus.repo / f"cluster/{app}.yaml")
        files[objects[-1]] = flux_object(
            app,
            f"./{app}",
            targetNamespace=namespace,
            commonMetadata={"labels": {"app.kubernetes.io/name": app}},
            postBuild={
                "substitute": {"APP": app},
                "substituteFrom": [{"kind": "ConfigMap", "name": "settings"}],
            },
        )
    corpus.add({file: yaml.safe_dump(body) for file, body in files.items()})
    return objects


def _manifest(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
