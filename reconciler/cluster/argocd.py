"""The fields of an Argo CD cluster Secret, read as Argo CD reads them."""

import json
import re
from typing import Any

from reconciler.cluster.api import Object
from reconciler.cluster.kubeconfig import EXEC_EXTENSION
from reconciler.config.fields import is_cluster_name
from reconciler.model.errors import Unreadable

_EKS_ARN = re.compile(
    r"arn:[\w-]+:eks:(?P<region>[\w-]+):(?P<account>\d+):cluster/(?P<name>[\w-]+)"
)
_PLUGIN_FIELDS = ("command", "args", "apiVersion", "installHint", "provideClusterInfo")


class _Fields:
    """A JSON object whose keys match in any case, as they do in Go."""

    def __init__(self, given: Any) -> None:
        self._values = {key.lower(): it for key, it in (given or {}).items()}

    def __getitem__(self, key: str) -> Any:
        return self._values.get(key.lower())


def cluster_name(given: str) -> str:
    """Returns a name that we can use. Argo CD allows any, and by default takes the context's."""
    if is_cluster_name(given):
        return given
    if arn := _EKS_ARN.fullmatch(given):
        return f"{arn['name']}.{arn['region']}.{arn['account']}"
    return re.sub(r"[^-\w.@:]+", "-", given, flags=re.ASCII).strip("-")


def is_true(text: object) -> bool:
    return text in ("1", "t", "T", "true", "True", "TRUE")


def parse_config(server: str, name: str, text: str) -> tuple[Object, Object, dict[str, str]]:
    """Returns a kubeconfig's cluster and user, and what the Secret says of an EKS login."""
    try:
        config = _Fields(json.loads(text))
    except (ValueError, RecursionError):
        raise Unreadable("its key `config` is not JSON; correct it") from None
    tls = _Fields(config["tlsClientConfig"])
    cluster = {
        "server": server.rstrip("/"),
        "certificate-authority-data": tls["caData"],
        "insecure-skip-tls-verify": tls["insecure"],
        "tls-server-name": tls["serverName"],
        "proxy-url": config["proxyUrl"],
        "disable-compression": config["disableCompression"],
    }
    user = {"client-certificate-data": tls["certData"], "client-key-data": tls["keyData"]}
    aws, arn = _Fields(config["awsAuthConfig"]), _EKS_ARN.fullmatch(name)
    # Argo CD uses only the first of these three that is set.
    if config["awsAuthConfig"] is not None:
        flags = {"--cluster-name": "clusterName", "--role-arn": "roleARN", "--profile": "profile"}
        options = [word for flag, key in flags.items() if aws[key] for word in (flag, aws[key])]
        user["exec"] = {"command": "argocd-k8s-auth", "args": ["aws", *options]}
    elif config["execProviderConfig"] is not None:
        plugin = _Fields(config["execProviderConfig"])
        variables = [{"name": key, "value": it} for key, it in (plugin["env"] or {}).items()]
        user["exec"] = {key: plugin[key] for key in _PLUGIN_FIELDS} | {"env": variables}
        cluster["extensions"] = [{"name": EXEC_EXTENSION, "extension": plugin["config"]}]
    else:
        user["token"] = config["bearerToken"]
        user |= {key: config[key] for key in ("username", "password") if config[key]}
    eks = {
        "cluster": aws["clusterName"] or (arn and arn["name"]),
        "region": arn and arn["region"],
        "role_arn": aws["roleARN"],
        "profile": aws["profile"],
    }
    return cluster, user, {key: str(it) for key, it in eks.items() if it}
