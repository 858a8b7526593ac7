"""Large layers, part of which a second process parses."""

import os
import sys
import threading

import pytest

from reconciler.definitions import batches
from reconciler.sops.parse_ahead import parsing_ahead
from tests.definitions.repos import ONE, new_loader, snapshot
from tests.kustomize.trees import OURS, THEIRS, secret, summary, tampered


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a layer, and returns its Secrets, its faults, and the files that were parsed ahead."""
    (key := tmp_path / "key").write_text(f"{OURS}\n")
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    ahead, original = set(), batches.Batch

    def batch(contents, parsed):
        ahead.update(parsed)
        return original(contents, parsed)

    def read(files, fewest, **settings):
        ahead.clear()
        monkeypatch.setattr(batches, "_FEWEST", fewest)
        loader = new_loader(**{"keys": {"age_files": [str(key)]}} | settings)
        (layer,) = loader.catalog(snapshot(files)).layers_for(ONE)
        return summary(layer.contents), layer.contents.faults, set(ahead)

    monkeypatch.setattr(batches, "Batch", batch)
    return read


def repo():
    files = {f"{n:02}.yaml": secret(f"s{n}", "app").sealed.decode() for n in range(20)}
    merged = files["19.yaml"].replace("  name: s19", "  <<: {name: merged}")
    return files | {
        "merged.yaml": merged,
        "tampered.yaml": tampered(secret("tampered", "app")),
        "theirs.yaml": secret("theirs", "app", identity=THEIRS).sealed.decode(),
        "unparsed.yaml": files["18.yaml"].replace("metadata:", "metadata: ["),
    }


@pytest.mark.parametrize("is_kustomized", [False, True])
def test_a_second_process_changes_no_secret_and_no_fault(read, is_kustomized):
    files = repo()
    if is_kustomized:
        files["kustomization.yaml"] = f"resources: [{', '.join(files)}]"
    secrets, faults, ahead = read(files, 1)
    assert {"merged.yaml", "tampered.yaml", "theirs.yaml"} < ahead
    assert (len(secrets), len(faults)) == (21, 3)
    assert read(files, 1000) == (secrets, faults, set())


@pytest.mark.parametrize("python", ["/bin/false", "/missing"])
def test_a_layer_is_read_in_full_when_that_process_fails(read, monkeypatch, python):
    expected = read(repo(), 1000)
    monkeypatch.setattr(sys, "executable", python)
    assert read(repo(), 1) == expected


def test_that_process_has_only_the_keys_of_the_layer(read, tmp_path, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY", str(OURS))
    (theirs := tmp_path / "theirs").write_text(f"{THEIRS}\n")
    files = {f"team/{path}": text for path, text in repo().items()}
    layer = {"path": "team", "keys": {"age_files": [str(theirs)]}}
    secrets, _, ahead = read(files, 1, layers=[layer])
    assert ahead
    assert list(secrets) == ["app/theirs"]


def test_that_process_leaves_a_key_in_a_named_pipe_to_its_caller(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(f"{OURS}\n",), daemon=True).start()
    with parsing_ahead({"db.yaml": secret("db", "app").sealed}, [pipe]) as result:
        files, data_keys = result()
    assert (list(files), data_keys) == (["db.yaml"], {})
    assert pipe.read_text() == f"{OURS}\n"


def test_that_process_imports_nothing_from_the_current_folder(read, tmp_path, monkeypatch):
    (tmp_path / "yaml.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    _, _, ahead = read(repo(), 1)
    assert ahead
    assert not (tmp_path / "imported").exists()
