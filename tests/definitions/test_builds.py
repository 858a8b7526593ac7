"""Kustomize builds that are kept from commit to commit."""

from tests.definitions.repos import ONE, new_loader, secret, snapshot

FILES = {
    "kustomization.yaml": "resources: [a.yaml, b.yaml]",
    "a.yaml": [secret("a", {"k": "1"})],
    "b.yaml": [secret("b", {"k": "1"})],
    "README.md": "old",
}


def contents(loader, files):
    (layer,) = loader.catalog(snapshot(files)).layers_for(ONE)
    return layer.contents


def test_a_change_to_a_file_that_no_build_reads_builds_nothing():
    loader = new_loader()
    assert contents(loader, FILES) is contents(loader, FILES | {"README.md": "new"})


def test_only_the_definitions_that_changed_are_new():
    loader = new_loader()
    a, _ = contents(loader, FILES).definitions
    same, b = contents(loader, FILES | {"b.yaml": [secret("b", {"k": "2"})]}).definitions
    assert same is a
    assert b.data["k"].reveal() == b"2"


def test_a_file_that_appears_is_noticed():
    loader = new_loader()
    assert not contents(loader, FILES).faults
    assert contents(loader, FILES | {"kustomization.yml": "resources: []"}).faults


def test_forked_loaders_keep_their_own_commits_cached():
    for files in FILES, {path: FILES[path] for path in ("a.yaml", "b.yaml")}:
        newer = files | {"b.yaml": [secret("b", {"k": "2"})]}
        behind = new_loader()
        old = contents(behind, files)
        ahead = behind.fork()
        new = contents(ahead, newer)
        assert new.definitions[0] is old.definitions[0]
        assert new.definitions[1].data["k"].reveal() == b"2"
        assert contents(behind, files) is old
        assert contents(ahead, newer) is new


def test_an_older_catalog_that_is_read_late_shows_its_own_commit():
    for files in FILES, {path: FILES[path] for path in ("a.yaml", "b.yaml")}:
        loader = new_loader()
        old, new, again = (
            loader.catalog(snapshot(files | {"b.yaml": [secret("b", {"k": it})]})) for it in "122"
        )
        for catalog, value in (new, b"2"), (old, b"1"), (again, b"2"):
            (layer,) = catalog.layers_for(ONE)
            assert layer.contents.definitions[1].data["k"].reveal() == value
        assert old.generation < new.generation < again.generation
