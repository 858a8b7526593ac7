"""The CPU that a push costs among 10,000 Secrets, in each common shape of repo."""

import resource
from contextlib import contextmanager

import yaml

from benchmarks.corpus import Corpus, name_of
from benchmarks.measure import Row, at_most, medians
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.definitions.desired import desired_for
from reconciler.model.identity import SecretId
from reconciler.model.target import Target
from reconciler.model.wanted import AtRisk, Risk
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


def deletion(folder, rounds):
    """A deletion makes us look for accidents in the history of every file of its layer."""
    corpus = Corpus(folder, _SECRETS)
    corpus.rotate_each(range(0, _SECRETS, 5))
    with _reading(corpus, ".") as (whole, seconds):
        for number, which in enumerate(("first", "next")):
            corpus.files[number].unlink()
            corpus.add({})
            took = seconds(number, Risk((".",), (".",), loses_keys=True), _SECRETS - number - 1)
            work = f"CPU of the {which} deletion among 10,000, with 2,000 commits"
            beside = f"reading them all: {whole:.3g} s"
            yield Row(work, f"{took:.3g} s", beside, f"{took / whole:.2f} times as long")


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
    with _reading(corpus, layer) as (_, seconds):

        def push():
            corpus.rotate()
            return {"seconds": seconds(0, Risk((layer,)))}

        return medians(rounds, push)["seconds"]


@contextmanager
def _reading(corpus, layer):
    """Yields the CPU time of the first read, and a function that times a pass's next read."""
    settings = Settings(
        source={"url": str(corpus.repo)},
        layers=[{"path": layer}],
        default_namespace="apps",
        keys={"age_files": [str(corpus.key_file)]},
    )
    loader, composer, target = CatalogLoader(settings), Composer(), Target("one")

    def seconds(number=0, risk=None, expected=_SECRETS):
        at_risk = AtRisk({SecretId("apps", name_of(number)): risk} if risk else {}, lambda _: True)
        began = _cpu_seconds()
        catalog = loader.catalog(source.fetch())
        state = desired_for(
            catalog, target, None, {}, None, composer=composer, at_risk=lambda _: at_risk
        )
        assert (len(state.desired.secrets), state.desired.problems) == (expected, ())
        return _cpu_seconds() - began

    with GitSource(settings.source) as source:
        yield seconds(), seconds


def _cpu_seconds():
    """Including that of git."""
    parties = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return sum(sum(resource.getrusage(it)[:2]) for it in parties)
