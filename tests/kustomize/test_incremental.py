"""A build that repeats only a part of the last one equals a build from nothing."""

import hashlib
from dataclasses import fields

import pytest
import yaml

from reconciler import sops
from reconciler.config.settings import Settings
from reconciler.config.source import KeySettings
from reconciler.definitions.contents import Contents
from reconciler.definitions.files import Files
from reconciler.definitions.kustomize import read_kustomization
from reconciler.definitions.kustomize.layer import build_layer, contents_of
from reconciler.model import limits
from reconciler.model.snapshot import Entry, Snapshot
from tests.kustomize.random_trees import ENVS, NAMESPACES, RandomTree
from tests.kustomize.trees import (
    BEHAVIOR,
    Encrypted,
    dump,
    encrypt,
    json_patch,
    manifest,
    operation,
    values,
)

SETTINGS = Settings(allow_plaintext=True, kustomize={"name_hash": True, "remote": "skip"})
LOCAL = {"config.kubernetes.io/local-config": "true"}


class Pushes:
    def __init__(self, repo, top=""):
        self.decryptor = sops.Decryptor(KeySettings(age_files=[str(repo.key)]))
        self.top, self.files, self.memory, self.fresh_memory = top, {}, {}, {}
        self.built, self.contents = None, Contents()

    def push(self, changes):
        """Returns whether only a part was built, after comparing with a whole build."""
        for path, it in changes.items():
            content = it.sealed if isinstance(it, Encrypted) else it
            content = dump(content) if isinstance(content, dict | list) else content
            name = f"{path}kustomization.yaml".lstrip("/") if path.endswith("/") else path
            self.files[name] = content.encode() if isinstance(content, str) else content
        raw = {path: it for path, it in self.files.items() if it is not None}
        entries = {path: Entry(hashlib.sha256(it).hexdigest()) for path, it in raw.items()}
        snapshot = Snapshot(None, entries, lambda paths: [raw[path] for path in paths])
        kept, fresh = (
            Files(snapshot, self.decryptor, memory, keys_optional=False)
            for memory in (self.memory, self.fresh_memory)
        )
        whole = read_kustomization(self.top, fresh, SETTINGS)
        earlier, self.built = self.built, build_layer(self.top, kept, SETTINGS, self.built)
        self.contents = contents_of(self.built, SETTINGS, self.contents)
        assert everything(self.contents) == everything(whole)
        return bool(earlier) and self.built is not earlier and self.built.trace is earlier.trace


def everything(contents):
    definitions = [[getattr(it, f.name) for f in fields(it)] for it in contents.definitions]
    return definitions, contents.faults, contents.warnings, contents.reached, contents.left_alone


def changed(tree, content, names):
    """Mostly new values or labels, and sometimes whatever changes how the file meets others."""
    if tree.chance(0.05):
        return tree.pick([None, "", "# nothing", "{", [operation("add", "/type", "new/type")]])
    if isinstance(content, list):
        return tree.pick(
            [tree.operations(), [operation("add", "/metadata/name", tree.pick(names))]]
        )
    body = yaml.safe_load(content.plain) if isinstance(content, Encrypted) else content
    metadata = body["metadata"]
    if tree.chance(0.6):
        edit = tree.pick([{}, {}, {"labels": tree.marks()}])
        return body | tree.values() | {"metadata": metadata | edit}
    edits = [
        {"name": tree.pick(names)},
        {"namespace": tree.pick(NAMESPACES)},
        {"annotations": tree.pick([LOCAL, {BEHAVIOR: "merge"}, {"$patch": "replace"}, {}])},
    ]
    other = manifest(tree.pick(names), metadata.get("namespace"))
    edited = [body | {"metadata": metadata | it} for it in edits]
    return tree.pick([*edited, body | {"$patch": "delete"}, other, dump(body, other)])


def edited(tree, body):
    """A kustomization with one field changed."""
    patches = [tree.operations(), manifest(f"s{tree.pick(range(9))}", labels={"app": "a"})]
    edits = {
        "images": [{"name": "a", "newTag": tree.fresh("v")}],
        "commonLabels": tree.marks(),
        "commonAnnotations": tree.pick([tree.marks(), LOCAL]),
        "namespace": tree.pick(NAMESPACES),
        "resources": body["resources"][1:],
        "secretGenerator": [
            it | {"literals": [tree.fresh("k=")]} for it in body["secretGenerator"]
        ],
        "patches": [
            it | {"patch": dump(tree.pick(patches))} if "patch" in it and tree.chance(0.5) else it
            for it in body.get("patches", ())
        ],
    }
    return body | dict([tree.pick(edits.items())])


def test_any_sequence_of_pushes_gives_what_a_whole_build_gives(repo):
    partial = whole = 0
    for seed in range(40):
        tree = RandomTree(seed)
        if tree.chance(0.3):
            tree.pick(it for path, it in tree.files.items() if path.endswith("/"))[
                "resources"
            ].append("https://git.example.com/base")
        pushes = Pushes(repo, tree.top)
        pushes.push(tree.files)
        names = [f"s{number}" for number in range(tree.count + 1)]
        paths = [it for it in tree.files if "/file" in it or it.endswith("/")]
        for _ in range(12 if paths and not pushes.contents.faults else 0):
            changes = {
                path: changed(tree, tree.files[path], names)
                if path.endswith(".yaml")
                else edited(tree, tree.files[path])
                if path.endswith("/")
                else encrypt(tree.pick(ENVS), "dotenv")
                for path in [tree.pick(paths) for _ in range(tree.pick([1, 1, 2]))]
            }
            was_partial = pushes.push(changes)
            partial, whole = partial + was_partial, whole + (not was_partial)
            if pushes.contents.faults:
                pushes.push({path: tree.files[path] for path in changes})
    assert partial > 60
    assert whole > 60


def plain(name, value="1", namespace=None, **metadata):
    return manifest(name, namespace, stringData={"k": value}, **metadata)


def test_a_rotation_builds_only_the_secrets_that_it_reaches(repo):
    pushes = Pushes(repo)
    overlays = {f"{it}/": {"resources": ["../base"], "namespace": it} for it in ("one", "two")}
    overlays["two/"]["patches"] = [{"path": "patch.yaml"}]
    base = {"base/": {"resources": ["a.yaml", "b.yaml"]}, "/": {"resources": ["one", "two"]}}
    secrets = {"base/a.yaml": plain("a"), "base/b.yaml": plain("b"), "two/patch.yaml": plain("b")}
    pushes.push(overlays | base | secrets)
    for path, name, reached in ("base/a.yaml", "a", 2), ("two/patch.yaml", "b", 1):
        before = pushes.built.output.resources
        assert pushes.push({path: plain(name, "2")})
        assert len(set(pushes.built.output.resources) - set(before)) == reached
    rotated = {key for key, data in values(pushes.contents).items() if data["k"] == b"2"}
    assert rotated == {"one/a", "two/a", "two/b"}


def test_an_edited_kustomization_builds_only_the_secrets_below_it(repo):
    pushes = Pushes(repo)
    top, one = {"resources": ["one", "b.yaml"]}, {"resources": ["a.yaml"]}
    pushes.push({"/": top, "one/": one, "one/a.yaml": plain("a"), "b.yaml": plain("b")})
    a, b = pushes.built.output.resources
    assert pushes.push({"/": top | {"images": [{"name": "app", "newTag": "2"}]}})
    assert pushes.built.output.resources == (a, b)
    for labels in {"app": "a"}, {}:
        assert pushes.push({"one/": one | {"commonLabels": labels}})
        assert pushes.contents.definitions[0].labels == labels
        assert pushes.built.output.resources[1] is b


NAMESPACER = {
    "apiVersion": "builtin",
    "kind": "NamespaceTransformer",
    "metadata": {"name": "fill", "namespace": "one"},
    "unsetOnly": True,
}
RENAME = json_patch({"labelSelector": "x"}, operation("add", "/metadata/name", "b"))


@pytest.mark.parametrize(
    ("top", "other", "new"),
    [
        ({"patches": [RENAME]}, {}, plain("a", "1", "default", labels={"x": "y"})),
        ({"transformers": [dump(NAMESPACER)]}, {}, plain("a")),
        ({}, {"vars": [{"name": "X"}]}, plain("a", "1", "default", annotations={"x": "$(X)"})),
    ],
)
def test_a_change_that_meets_another_part_of_the_tree_is_a_fault_as_ever(repo, top, other, new):
    pushes = Pushes(repo)
    pushes.push(
        {
            "/": {"resources": ["a.yaml", "other"], **top},
            "a.yaml": plain("a", "1", "default"),
            "other/": {"resources": ["more.yaml"], **other},
            "other/more.yaml": dump(plain("a", "1", "one"), plain("b")),
        }
    )
    assert not pushes.contents.faults
    pushes.push({"a.yaml": new})
    assert pushes.contents.faults


def test_rotations_cannot_grow_a_tree_past_its_limit(repo, monkeypatch):
    monkeypatch.setattr("reconciler.definitions.kustomize.budget._VALUE_BYTES", limits.MIB)
    pushes = Pushes(repo)
    pushes.push({"/": {"resources": list("abc")}, **{it: plain(it) for it in "abc"}})
    for name in "abc":
        assert not pushes.contents.faults
        pushes.push({name: plain(name, "x" * 400_000)})
    assert "MiB of values" in str(pushes.contents.faults)
