"""Seeded trees of Kustomization objects, beside the real flux CLI."""

import pytest

from tests.follow.composed import compose, wanted
from tests.follow.flux_cli import delivered
from tests.follow.random_trees import RandomFluxTree
from tests.kustomize.trees import Repo


@pytest.mark.parametrize("seed", range(16))
def test_the_secrets_are_those_that_flux_delivers(tmp_path, seed):
    tree = RandomFluxTree(seed)
    repo = Repo(tmp_path).write(tree.files)
    expected = delivered(tmp_path / "plain", tree.top)
    assert expected

    desired = compose(repo, tree.top, allow_plaintext=True)

    assert [str(problem) for problem in desired.problems] == []
    assert wanted(desired) == expected
