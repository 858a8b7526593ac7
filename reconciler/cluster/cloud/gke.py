"""A GKE token is an OAuth access token of Google's application default credentials."""

import os
import re
import time
from datetime import UTC
from typing import Any

import google.auth
from google.auth import exceptions
from google.auth.transport.requests import Request

from reconciler.cluster.access import CloudIdentity, Credentials

REJECTION_REMEDY = "give that identity the role Kubernetes Engine Cluster Viewer, and RBAC roles"

# Without the second, the cluster knows a service account by its number and not by its address.
_SCOPES = [f"https://www.googleapis.com/auth/{it}" for it in ("cloud-platform", "userinfo.email")]
_OAUTH_ERROR = re.compile(
    r"\b(?:invalid|unauthorized|access)_(?:grant|client|scope|target|denied)\b"
)
_USUAL_SECONDS = 3600


def log_in(_identity: CloudIdentity, _timeout: float) -> Credentials:
    request = Request()
    found: Any = google.auth.default(scopes=_SCOPES, request=request)[0]
    found.refresh(request)
    expiry = found.expiry and found.expiry.replace(tzinfo=UTC).timestamp()
    return Credentials.expiring(expiry or time.time() + _USUAL_SECONDS, found.token)


def describe(_identity: CloudIdentity) -> str:
    # People put a key's content in this variable by mistake, so only a real path is shown.
    file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", "")
    if os.path.isfile(file):  # noqa: PTH113 (Path raises for a name that is too long)
        return f"the Google identity in {file}"
    if file:
        return "the Google identity that GOOGLE_APPLICATION_CREDENTIALS names"
    return "the default Google identity (gcloud's, or else the Pod's)"


def explain(error: Exception) -> str:
    if isinstance(error, exceptions.DefaultCredentialsError):
        return (
            "no usable Google credentials were found; set up Workload Identity or "
            "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
        )
    if isinstance(error, exceptions.TransportError):
        return "Google could not be reached; check the network and the proxy settings"
    code = _OAUTH_ERROR.search(str(error))
    return (
        f"Google gave no token ({code[0] if code else type(error).__name__}); "
        "check that the key or the Workload Identity binding still exists, or log in again"
    )
