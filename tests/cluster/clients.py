"""Asks a real server whom it takes us, or the real kubectl, for."""

import json
import subprocess
from contextlib import closing

from reconciler.cluster.api import Api
from reconciler.cluster.kubeconfig import Kubeconfig
from sandbox.client import unique

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


def our_user(file, timeout=60):
    with closing(Api(Kubeconfig.from_files([file]).access(None), timeout)) as api:
        return api.request("POST", REVIEWS, body=_REVIEW)["status"]["userInfo"]["username"]


def kubectl(file, *args):
    """Returns what kubectl printed, or None if it failed."""
    command = ["kubectl", "--kubeconfig", file, *args]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    return None if done.returncode else done.stdout


def kubectl_user(file):
    output = kubectl(file, "auth", "whoami", "--output=json")
    return output and json.loads(output)["status"]["userInfo"]["username"]


def new_account(cluster):
    """Returns a new service account's user name, and a function that issues it a JWT."""
    name, accounts = unique("account"), "/api/v1/namespaces/default/serviceaccounts"
    cluster.create(accounts, {"metadata": {"name": name}})
    return (
        f"system:serviceaccount:default:{name}",
        lambda: cluster.create(f"{accounts}/{name}/token", {"spec": {}})["status"]["token"],
    )
