"""The fuzz targets without atheris, so that they keep up with the code."""

import re
from random import Random

import pytest

from fuzz.mutate import reshaped
from fuzz.oracle import CANARY, refusing
from fuzz.seeds import sealed_files, seeds
from fuzz.speed import check_growth
from fuzz.targets import targets
from reconciler import sops
from reconciler.model.errors import Unreadable

NAMES = list(targets({}))
ANNOTATED = "apiVersion: v1\nkind: Secret\nmetadata: {name: a, annotations: {secret-reconciler/"


@pytest.fixture(scope="module")
def inputs():
    return seeds()


@pytest.mark.parametrize("name", NAMES)
def test_each_seed_is_accepted(name, inputs):
    target = targets(sealed_files())[name]
    assert [bool(target(raw)) for raw in inputs[name]] == [True] * len(inputs[name])


@pytest.mark.parametrize("name", NAMES)
def test_reshaped_seeds_are_read_or_refused_without_a_crash_or_a_leak(name, inputs, monkeypatch):
    target, random = targets(sealed_files())[name], Random(0)
    monkeypatch.setenv("PATH", "")
    for _ in range(100):
        target(reshaped(random.choice(inputs[name]), random))


@pytest.mark.parametrize(
    ("error", "escapes"), [(KeyError(), KeyError), (Unreadable(f"bad {CANARY}"), AssertionError)]
)
def test_the_oracle_sees_a_crash_and_a_leak(error, escapes):
    with pytest.raises(escapes), refusing():
        raise error


def test_the_fuzzer_fails_on_a_quadratic_parser():
    with pytest.raises(AssertionError, match="worse than linear"):
        check_growth(re.compile(rb"\[[^\]]*+\]").search, b"", b"[aaa", b"")


@pytest.mark.parametrize(
    ("name", "before", "piece", "after"),
    [
        ("manifest", "a: ENC[AES256_GCM,\n", "\n", "["),
        ("manifest", "secret: kind", " ", "["),
        ("manifest", ANNOTATED + "namespaces: '", "[", "'}}"),
        ("manifest", ANNOTATED + "clusters: 'a=", " ", "('}}"),
        ("kustomization", "resources: ['", "@", "']"),
        ("kustomization", "resources: [a]\n==> a\n", "kind:&", ""),
        ("kustomization", "secretGenerator:\n", "- {name: a}\n", ""),
        ("sops-rules", "a: '", "&", "'"),
        ("sops-rules", "a: '", "ssh-,", "'"),
        ("config", "request_timeout: '", "0", "'"),
    ],
)
def test_inputs_that_were_once_slow_take_linear_time(name, before, piece, after):
    check_growth(targets({})[name], before.encode(), piece.encode(), after.encode())


def test_a_long_age_entry_is_refused_before_it_is_parsed():
    raw = sealed_files()["sealed.yaml"]
    line = re.search(rb"FILE-----\n(.*\n)", raw)[1]
    with pytest.raises(Unreadable, match="age entry of more than 8,192 characters"):
        sops.parse("a.yaml", raw.replace(line, line * 200))
