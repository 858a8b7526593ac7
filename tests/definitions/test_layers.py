from dataclasses import fields, replace
from random import Random

import pytest

from reconciler.definitions.compose import Composer
from reconciler.model.target import Namespace, Target
from reconciler.model.wanted import Wanted
from tests.definitions.repos import ONE, compose, data_of, new_loader, secret, snapshot

TWO = [{"path": "base"}, {"path": "top"}]


def test_layers_follow_selectors_and_the_clusters_name():
    layers = [
        {"path": "base"},
        {"path": "prod", "clusters": "env=prod"},
        {"path": "named", "clusters": "name in (two)"},
        {"path": "clusters/{cluster}", "optional": True},
    ]
    folders = ("base", "prod", "named", "clusters/one", "base-unused")
    files = {
        f"{it}/a.yaml": [secret("db", {it.replace("/", "."): "", "last": it})] for it in folders
    }
    assert data_of(compose(files, layers=layers))["app/db"] == {
        **dict.fromkeys(["base", "prod", "clusters.one"], ""),
        "last": "clusters/one",
    }
    other = compose(files, Target("two"), layers=layers)
    assert data_of(other)["app/db"] == {"base": "", "named": "", "last": "named"}
    assert not other.problems


def test_a_merge_folds_string_data_first_and_checks_the_type_last():
    base = secret("db", {"tls.crt": "lost"}, stringData={"tls.crt": "1", "x": "1"})
    files = {
        "base/a.yaml": [base | {"type": "kubernetes.io/tls"}],
        "top/a.yaml": [secret("db", {"tls.key": "2", "x": "2"}), secret("new", {"a": "1"})],
    }
    assert data_of(compose(files, layers=TWO)) == {
        "app/db": {"tls.crt": "1", "tls.key": "2", "x": "2"},
        "app/new": {"a": "1"},
    }


@pytest.mark.parametrize("name", ["secret-reconciler/layer", "kustomize.config.k8s.io/behavior"])
def test_a_replace_drops_all_of_the_earlier_layers_and_needs_none(name):
    files = {
        "base/a.yaml": [secret("db", {"a": "1"}, labels={"old": "1"}, type="old")],
        "top/a.yaml": [
            secret(it, {"b": "2"}, annotations={name: "replace"}) for it in ("db", "new")
        ],
    }
    desired = compose(files, layers=TWO)
    assert data_of(desired) == {"app/db": {"b": "2"}, "app/new": {"b": "2"}}
    wanted = desired.secrets["app", "db"]
    assert (wanted.labels, wanted.annotations, wanted.type) == ({}, {}, None)


def test_the_clusters_annotation_chooses_among_definitions_of_one_layer():
    files = {"a.yaml": [secret("db", {"a": it}, steer={"clusters": it}) for it in ("env", "!env")]}
    assert data_of(compose(files)) == {"app/db": {"a": "env"}}
    assert data_of(compose(files, Target("two"))) == {"app/db": {"a": "!env"}}


def test_two_definitions_in_one_layer_fail_and_name_both_files():
    desired = compose({"a.yaml": [secret("db"), secret("ok")], "b.yaml": [secret("db")]})
    assert data_of(desired) == {"app/db": None, "app/ok": {}}
    assert str(desired.problems[0]).startswith("b.yaml: Secret db: it is also defined in a.yaml")
    assert desired.broken


def test_a_file_that_two_layers_reach_is_an_error():
    desired = compose({"top/a.yaml": [secret("db")]}, layers=[{"path": "."}, {"path": "top"}])
    assert data_of(desired) == {"app/db": None}
    assert "both the layers . and top" in desired.problems[0].message


def test_a_namespace_is_never_guessed():
    files = {"a.yaml": [secret("bare", namespace=None), secret("db")]}
    assert "names no namespace" in compose(files).problems[0].message
    assert data_of(compose(files, default_namespace="d")).keys() == {"d/bare", "app/db"}
    confined = [{"path": ".", "namespace": "n"}]
    assert data_of(compose(files, layers=confined)).keys() == {"n/bare", "n/db"}


FAN_OUT = {"secret-reconciler/namespaces": "app"}


@pytest.mark.parametrize(
    ("metadata", "fields"),
    [
        ({"namespce": "app"}, {}),
        ({"namespace": False}, {}),
        ({}, {"namespace": "app"}),
        ({"namespace": "home"}, {"annotations": FAN_OUT}),
        ({"namespace": "home", "annotation": FAN_OUT}, {}),
        ({"namespace": "home", "labels": FAN_OUT}, {}),
        ({"namespace": "home", "annotations": None, **FAN_OUT}, {}),
    ],
)
def test_a_slip_in_where_an_overlay_goes_never_brings_back_the_base(metadata, fields):
    overlay = secret("db", {"a": "top"}) | {"metadata": {"name": "db", **metadata}} | fields
    files = {"base/a.yaml": [secret("db", {"a": "base"}), secret("ok")], "top/a.yaml": [overlay]}
    found = data_of(compose(files, layers=TWO, default_namespace="home"))
    assert (found["app/db"], found["app/ok"]) == (None, {})


@pytest.mark.parametrize("namespace", ["home", None])
def test_another_slip_holds_no_namesake(namespace):
    files = {"a.yaml": [secret("db"), secret("db", namespace=namespace, stringdata={"a": "1"})]}
    assert data_of(compose(files, default_namespace="home")) == {"app/db": {}, "home/db": None}


@pytest.mark.parametrize("kustomized", [False, True])
@pytest.mark.parametrize(("kind", "field"), [("list", "items"), ("List", "item"), ("Lst", "items")])
def test_a_misspelt_list_does_not_pass_for_the_removal_of_its_secrets(kind, field, kustomized):
    malformed = {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": "all"},
        field: [secret("db")],
    }
    files = {"base/a.yaml": [secret("db", {"a": "base"})], "top/a.yaml": [malformed]}
    if kustomized:
        files["top/kustomization.yaml"] = "resources: [a.yaml]"
    desired = compose(files, layers=TWO)
    assert data_of(desired) == {"app/db": None}
    assert desired.unknown_rest
    assert "must have `kind: List`" in desired.problems[0].message


def comparable(desired):
    secrets = {
        place: [getattr(it, field.name) for field in fields(it)] if isinstance(it, Wanted) else it
        for place, it in desired.secrets.items()
    }
    return replace(desired, secrets=secrets)


def random_file(random):
    if random.random() < 0.06:
        return "kind: Secret\n\t["
    steering = [{"layer": "replace"}, {"clusters": "env"}, {"namespaces": "a*"}, {"typo": ""}]
    steering += [{"namespace-selector": "tls"}, {"restart": "true"}, {}, {}, {}]
    return [
        secret(
            random.choice("pqrst"),
            {random.choice("xyz"): str(random.random())},
            random.choice(["app", "app", "app", "ab", "b", None]),
            random.choice(steering),
        )
        for _ in range(random.randint(1, 2))
    ]


@pytest.mark.parametrize("seed", range(8))
def test_a_kept_composer_gives_what_a_fresh_one_gives(seed):
    random, layers = Random(seed), [{"path": it, "optional": True} for it in "abc"]
    kept, composer = new_loader(layers=layers), Composer()
    files, namespaces, target = {}, {}, ONE
    for _ in range(80):
        path, roll = f"{random.choice('abc')}/{random.choice('12')}.yaml", random.random()
        if roll < 0.08:
            unfollowed = f"{path[0]}/sub/kustomization.yaml"
            if not files.pop(unfollowed, None):
                files[unfollowed] = "namespace: x\nresources: [../1.yaml]"
        elif roll < 0.55:
            files[path] = random_file(random)
        elif roll < 0.75:
            files.pop(path, None)
        elif roll < 0.95:
            names = random.sample(["app", "ab", "ac", "b"], 3)
            namespaces = {it: Namespace(random.choice([{}, {"tls": ""}])) for it in names}
            namespaces = None if roll < 0.78 else namespaces
        else:
            target = random.choice([ONE, Target("one"), Target("one", namespaces=("app",))])
        now = snapshot(files)
        fresh = Composer().compose(new_loader(layers=layers).catalog(now), target, namespaces)
        again = composer.compose(kept.catalog(now), target, namespaces)
        assert comparable(again) == comparable(fresh)
