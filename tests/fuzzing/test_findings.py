"""Inputs that the fuzzer has found a fault with."""

import json
import textwrap

import pytest

from fuzz.memory import snapshot_of
from fuzz.oracle import CANARY
from fuzz.seeds import sealed_files
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import Kubeconfig, inline_access, well_formed
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.model.target import Target

INLINE = {"token": CANARY}


def kubeconfig(current="a", name="u", user="u", command="aws", variable="AWS_PROFILE"):
    plugin = {"command": command, "env": [{"name": variable, "value": "v"}]}
    return {
        "current-context": current,
        "contexts": [{"name": "a", "context": {"cluster": "c", "user": user}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1"}}],
        "users": [{"name": name, "user": {"exec": plugin}}],
    }


def access(document):
    with well_formed("it"):
        entries = Kubeconfig("it", [(None, json.dumps(document).encode())]).cluster_and_user(None)
        return inline_access(*entries, ["aws"], "it")


@pytest.mark.parametrize("place", ["current", "name", "user", "command", "variable"])
def test_credentials_written_where_a_kubeconfig_wants_a_name_are_not_printed(place):
    assert access(kubeconfig()).plugin.command == "aws"
    with pytest.raises(Unreachable) as refusal:
        access(kubeconfig(**{place: INLINE}))
    assert CANARY not in str(refusal.value)


UNWALKABLE = {
    "are over 4,096 characters": "? " + "k" * 5000 + "\n: v\n",
    "holds no mapping": "<<: 1\n",
    "cannot be decrypted": "a: ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:comment]\n",
}


@pytest.mark.parametrize("beside", [{}, {"kustomization.yaml": b"resources: [db.yaml]"}])
@pytest.mark.parametrize("cause", UNWALKABLE)
def test_a_file_that_parses_but_cannot_be_walked_is_a_problem_of_that_file(cause, beside):
    spoilt = b"stringData:\n" + textwrap.indent(UNWALKABLE[cause], "    ").encode()
    files = {"db.yaml": sealed_files()["sealed.yaml"].replace(b"stringData:\n", spoilt), **beside}
    (layer,) = CatalogLoader(Settings()).catalog(snapshot_of(files)).layers_for(Target("one"))
    (fault,) = layer.contents.faults
    assert (fault.problem.file, fault.opaque) == ("db.yaml", True)
    assert cause in fault.problem.message
