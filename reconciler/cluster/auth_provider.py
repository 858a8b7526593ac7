"""Legacy `auth-provider` entries other than oidc, through the kubernetes library."""

import json
import threading
from contextlib import suppress
from typing import Any

import kubernetes

from reconciler.cluster.access import Access
from reconciler.cluster.errors import Unreachable


def authorization(access: Access, timeout: float) -> str:
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": access.server}}],
        "users": [{"name": "only", "user": {"auth-provider": json.loads(access.provider or "")}}],
    }
    found: list[str] = []

    def load() -> None:
        library: Any = kubernetes
        settings = library.client.Configuration()
        with suppress(Exception):  # Its errors can quote tokens.
            library.config.load_kube_config_from_dict(
                config, client_configuration=settings, persist_config=False
            )
            found.extend(settings.api_key.values())

    # The library sets no timeout when it asks an issuer for a new token.
    loader = threading.Thread(target=load, name="auth-provider", daemon=True)
    loader.start()
    loader.join(timeout)
    if not found:
        raise Unreachable("the kubeconfig's auth-provider gave no token; log in again with kubectl")
    return found[0]
