"""Habits of real Flux and Argo CD repos, each in a small repo of its own."""

import pytest

from tests.follow.composed import compose, wanted
from tests.follow.flux_cli import delivered
from tests.follow.repos import application, flux_object
from tests.kustomize.trees import BEHAVIOR, Repo, dump, ksops, manifest, secret


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path)


def values(desired):
    return {key: each["data"] for key, each in wanted(desired).items()}


def messages(problems):
    return "\n".join(map(str, problems))


def with_artifact(path, *copies, top="", source="flux-system"):
    """The generator comes from a later object than the one that uses its artifact."""
    generator = {
        "apiVersion": "source.extensions.fluxcd.io/v1beta1",
        "kind": "ArtifactGenerator",
        "metadata": {"name": "split", "namespace": "flux-system"},
        "spec": {
            "sources": [{"alias": "repo", "kind": "OCIRepository", "name": source}],
            "artifacts": [{"name": "books", "copy": list(copies)}],
        },
    }
    artifact = {"kind": "ExternalArtifact", "name": "books"}
    packed = {"kind": "OCIRepository", "name": "flux-system"}
    books = flux_object("books", path, sourceRef=artifact, targetNamespace="books")
    files = {
        "cluster/books.yaml": books,
        "cluster/sources.yaml": flux_object("sources", "./sources", sourceRef=packed),
        "sources/split.yaml": generator,
        "apps/base/": {"resources": ["db.yaml"]},
        "apps/base/db.yaml": secret("db"),
        "apps/prod/": {"resources": ["../base"], "nameSuffix": "-prod"},
        "apps/stray.yaml": secret("stray"),
    }
    return {top + name: content for name, content in files.items()}


def copy(origin, place, **fields):
    return {"from": f"@repo/{origin}", "to": f"@artifact/{place}", **fields}


@pytest.mark.parametrize("top", ["", "kubernetes/"])
@pytest.mark.parametrize(
    ("path", "copies", "name"),
    [
        ("./", [copy("apps/base/**", "")], "db"),
        ("./", [copy("apps/base/**", "", exclude=["*.md"])], "db"),
        ("./apps/prod", [copy("**", "")], "db-prod"),
        ("./prod", [copy("apps/base/**", "base/"), copy("apps/prod/**", "prod/")], "db-prod"),
        ("./apps/base", [copy("apps/base/", "apps/base/")], "db"),
    ],
)
def test_an_artifact_holds_only_what_its_generator_copies(repo, top, path, copies, name):
    desired = compose(repo.write(with_artifact(path, *copies, top=top)), f"{top}cluster")

    assert list(wanted(desired)) == [f"books/{name}"]
    assert desired.problems + desired.warnings == ()


@pytest.mark.parametrize(
    ("path", "only"),
    [
        ("./prod", copy("**", "")),
        ("./prod", copy("apps/prod/**", "prod/")),
        ("./other", copy("apps/base/**", "base/")),
        ("./", copy("apps/base/**", "", exclude=["db.*"])),
        ("./", copy("apps/gone/**", "")),
    ],
)
def test_an_artifact_that_lacks_a_needed_file_is_an_error(repo, path, only):
    desired = compose(repo.write(with_artifact(path, only)), "cluster")

    assert not wanted(desired)
    assert "Kustomization flux-system/books" in messages(desired.problems)


@pytest.mark.parametrize(
    ("copies", "cause"),
    [
        ([copy("apps/prod/**", ""), copy("apps/base/**", "base/")], "rearranges"),
        ([copy("apps/base/**", "", exclude=["old/**"])], "excludes paths"),
        ([copy("apps/base/**", "", strategy="Merge")], "merges"),
        ([copy("apps/base/db.yaml", "")], "single files"),
        ([copy("apps/*.yaml", "")], "single files"),
    ],
)
def test_an_artifact_that_cannot_be_read_in_place_is_skipped_with_a_warning(repo, copies, cause):
    desired = compose(repo.write(with_artifact("./", *copies)), "cluster")

    assert (wanted(desired), desired.problems) == ({}, ())
    assert cause in messages(desired.warnings)


def test_an_artifact_of_another_source_is_skipped_with_a_note(repo):
    repo.write(with_artifact("./", copy("apps/base/**", ""), source="vendor"))

    desired = compose(repo, "cluster")

    assert (wanted(desired), desired.problems) == ({}, ())
    assert "flux-system/books: skipped" in messages(desired.warnings)


@pytest.mark.parametrize(("section", "text"), [("stringData", "pear"), ("data", "cGVhcg==")])
def test_flux_delivers_a_blank_key_of_an_encrypted_secret_as_empty(repo, section, text):
    repo.write({"cluster/db.yaml": secret("db", "books", **{section: {"a": text, "b": None}})})

    assert values(compose(repo, "cluster")) == {"books/db": {"a": b"pear", "b": b""}}


def test_a_file_that_was_cut_short_at_a_key_blanks_nothing(repo):
    repo.write({"cluster/db.yaml": dump(manifest("db", "books")) + "stringData:\n  password:"})

    desired = compose(repo, "cluster", allow_plaintext=True)

    assert not wanted(desired)
    assert "stringData.password has no value" in messages(desired.problems)


def test_a_merge_loses_the_string_data_of_its_base_as_in_kustomize(repo):
    annotations = {BEHAVIOR: "merge"}
    repo.write(
        {
            "argocd/books.yaml": application("books", "books", path="books"),
            "books/": {
                "namespace": "books",
                "resources": ["public.yaml"],
                "generators": ["k.yaml"],
            },
            "books/public.yaml": secret("key", stringData={"public": "plum"}),
            "books/k.yaml": ksops(files=["key.enc.yaml"]),
            "books/key.enc.yaml": secret("key", annotations=annotations, data={"own": "cGVhcg=="}),
        }
    )

    desired = compose(repo, "argocd", "argocd")

    assert values(desired) == {key: it["data"] for key, it in repo.kustomize("books").items()}
    assert list(values(desired).values()) == [{"own": b"pear"}]
    assert "stringData" in messages(desired.warnings)


def test_the_bootstrap_object_passes_its_own_variables_down(repo):
    passed = {"substitute": {"SITE": "${SITE}"}}
    own = {"substitute": {"SITE": "north"}}
    repo.write(
        {
            "cluster/own.yaml": flux_object("flux-system", "./cluster", postBuild=own),
            "cluster/books.yaml": flux_object("books", "./books/${SITE}", postBuild=passed),
            "books/north/db.yaml": manifest("db", "books", stringData={"at": "${SITE}-1"}),
        }
    )

    assert values(compose(repo, "cluster")) == {"books/db": {"at": b"north-1"}}


def test_a_component_gives_each_namespace_the_variables_of_its_objects(repo):
    sources = {"substituteFrom": [{"kind": "Secret", "name": "site"}]}
    repo.write(
        {
            "cluster/apps.yaml": flux_object("apps", "./apps"),
            "common/": {"kind": "Component", "resources": ["site.yaml"]},
            "common/site.yaml": secret("site", stringData={"DOMAIN": "example.com"}),
        }
    )
    for name in ("books", "post"):
        own = flux_object(name, f"./apps/{name}/app", targetNamespace=name, postBuild=sources)
        repo.write(
            {
                f"apps/{name}/": {
                    "namespace": name,
                    "components": ["../../common"],
                    "resources": ["ks.yaml"],
                },
                f"apps/{name}/ks.yaml": own,
                f"apps/{name}/app/url.yaml": manifest("url", stringData={"url": "www.${DOMAIN}"}),
            }
        )

    desired = compose(repo, "cluster")

    assert wanted(desired) == delivered(repo.folder / "plain", "cluster")
    assert values(desired)["post/url"] == {"url": b"www.example.com"}


def test_an_undefined_variable_in_another_kind_holds_no_secret(repo):
    dashboard = manifest("dashboard", "books", data={"json": "${DS_METRICS} ${1}"})
    repo.write(
        {
            "cluster/books.yaml": flux_object(
                "books", "books", postBuild={"substitute": {"A": "b"}}
            ),
            "books/dashboard.yaml": dashboard | {"kind": "ConfigMap"},
            "books/db.yaml": secret("db", "books"),
        }
    )

    desired = compose(repo, "cluster")

    assert (list(wanted(desired)), desired.problems) == (["books/db"], ())


def test_sourceignore_can_bring_back_a_file_of_an_ignored_folder_unlike_git(repo):
    repo.write(
        {
            ".sourceignore": "/*\n!/cluster\n/cluster/**/keys/\n!/cluster/**/keys/hook.yaml\n",
            "cluster/keys/hook.yaml": secret("hook", "books"),
            "cluster/keys/by-hand.yaml": secret("by-hand", "books"),
        }
    )

    assert list(wanted(compose(repo, "cluster"))) == ["books/hook"]


@pytest.mark.parametrize(("kind", "warns"), [("Kustomization", True), ("Namespace", False)])
def test_a_resource_set_that_may_deliver_secrets_is_not_passed_over_silently(repo, kind, warns):
    made = {"kind": kind, "metadata": {"name": "<< inputs.team >>"}}
    resource_set = {
        "apiVersion": "fluxcd.controlplane.io/v1",
        "kind": "ResourceSet",
        "metadata": {"name": "teams", "namespace": "flux-system"},
        "spec": {"inputs": [{"team": "books"}], "resources": [made]},
    }
    repo.write({"cluster/teams.yaml": resource_set, "cluster/db.yaml": secret("db", "books")})

    desired = compose(repo, "cluster")

    assert (list(wanted(desired)), desired.problems) == (["books/db"], ())
    assert ("ResourceSet in cluster/teams.yaml" in messages(desired.warnings)) == warns
