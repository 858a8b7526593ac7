"""The CPU that a one-file push costs among 10,000 Secrets, in each common shape of repo."""

import time
from functools import partial

import yaml

from benchmarks.corpus import Corpus
from benchmarks.measure import at_most, medians
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.model.target import Target
from reconciler.source.repository import GitSource
from tests.kustomize.trees import json_patch, ksops, operation

_SECRETS = 10_000
_PER_APP = 10


def one_file_push(folder, rounds):
    corpus = Corpus(folder, _SECRETS, files_per_folder=_PER_APP)
    apps = {}
    for file in corpus.files:
        apps.setdefault(file.parent.name, []).append(f"../../../{file.relative_to(corpus.repo)}")
    shapes = {"one kustomization": _flat, "bases and overlays": _nested, "KSOPS generators": _ksops}
    plain = _push_seconds(corpus, ".", 3 * rounds)
    corpus.add(
        {
            corpus.repo / shape.__name__ / path: yaml.dump(body, Dumper=yaml.CSafeDumper)
            for shape in shapes.values()
            for path, body in shape(apps).items()
        }
    )
    for name, shape in shapes.items():
        took = _push_seconds(corpus, f"{shape.__name__}/all/top", 3 * rounds)
        yield at_most(f"CPU of a one-file push among 10,000: {name}", took, "plain", plain, 3)


def _flat(apps):
    files = [file for files in apps.values() for file in files]
    return {"all/top/kustomization.yaml": {"resources": files, "namespace": "apps"}}


def _nested(apps):
    tree = {}
    for app, files in apps.items():
        tree[f"{app}/base/kustomization.yaml"] = {"resources": files, "commonLabels": {"app": app}}
        tree[f"{app}/prod/kustomization.yaml"] = {
            "resources": ["../base"],
            "namespace": app,
            "patches": [json_patch({"kind": "Secret"}, operation("add", "/immutable", False))],
        }
    top = {"resources": [f"../../{app}/prod" for app in apps], "commonLabels": {"env": "prod"}}
    return tree | {"all/top/kustomization.yaml": top}


def _ksops(apps):
    files = [file for files in apps.values() for file in files]
    return {
        "all/top/kustomization.yaml": {"generators": ["secrets.yaml"], "namespace": "apps"},
        "all/top/secrets.yaml": ksops(files=files),
    }


def _push_seconds(corpus, layer, rounds):
    settings = Settings(
        source={"url": str(corpus.repo)},
        layers=[{"path": layer}],
        default_namespace="apps",
        keys={"age_files": [str(corpus.key_file)]},
    )
    loader, composer = CatalogLoader(settings), Composer()

    def compose(source):
        began = time.process_time()
        desired = composer.compose(loader.catalog(source.fetch()), Target("one"), None)
        assert (len(desired.secrets), desired.problems) == (_SECRETS, ())
        return time.process_time() - began

    def push(source):
        corpus.rotate()
        return {"seconds": compose(source)}

    with GitSource(settings.source) as source:
        compose(source)
        return medians(rounds, partial(push, source))["seconds"]
