"""Legacy `auth-provider` entries other than oidc, through the kubernetes library."""

import json
import time
from functools import partial
from typing import Any

import kubernetes

from reconciler import threads
from reconciler.cluster import oidc
from reconciler.cluster.access import Access, Credentials
from reconciler.cluster.errors import Unreachable
from reconciler.model.errors import ReconcilerError

_RENEW_SECONDS = 300


def log_in(access: Access, timeout: float) -> Credentials:
    return Credentials(authorization(access, timeout), None, None, time.time() + _RENEW_SECONDS)


def authorization(access: Access, timeout: float) -> str:
    provider = json.loads(access.provider or "")
    if provider["name"] == "oidc":  # The library would not verify the issuer.
        return oidc.log_in(access, timeout).authorization or ""
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": access.server}}],
        "users": [{"name": "only", "user": {"auth-provider": provider}}],
    }
    library: Any = kubernetes
    settings = library.client.Configuration()
    load = partial(
        library.config.load_kube_config_from_dict,
        config,
        client_configuration=settings,
        persist_config=False,
    )
    message = "the kubeconfig's auth-provider gave no token; log in again with kubectl"
    try:
        threads.call_within(timeout, "auth-provider", load)
        return str(next(iter(settings.api_key.values())))
    except Exception as error:  # The library's errors can quote tokens.
        is_refused = isinstance(error, ReconcilerError)
    raise Unreachable(threads.NO_THREAD if is_refused else message)
