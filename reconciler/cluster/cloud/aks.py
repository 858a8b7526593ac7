"""An AKS token is a Microsoft Entra token for the application that all AKS clusters share."""

import os
import re

from azure.identity import DefaultAzureCredential

from reconciler.cluster.access import CloudIdentity, Credentials

REJECTION_REMEDY = "check that the cluster uses Microsoft Entra ID, in that identity's tenant"

_SCOPE = "6dae42f8-4368-4678-94ff-3960e28e3630/.default"


def log_in(_identity: CloudIdentity, timeout: float) -> Credentials:
    # A new object each time, as an old one would return the token that it has cached.
    with DefaultAzureCredential(
        connection_timeout=timeout, read_timeout=timeout, retry_total=1
    ) as source:
        token = source.get_token(_SCOPE)
    return Credentials.expiring(token.expires_on, token.token)


def describe(_identity: CloudIdentity) -> str:
    if client := os.environ.get("AZURE_CLIENT_ID"):
        return f"the Azure client {client}"
    return "the default Azure identity (a managed identity, or else the Azure CLI's)"


def explain(error: Exception) -> str:
    if code := re.search(r"\bAADSTS\d{5,8}\b", str(error)):
        return (
            f"Microsoft Entra ID answered {code[0]}; check the identity's federated credential "
            "or secret, AZURE_CLIENT_ID and AZURE_TENANT_ID"
        )
    return (
        "no source of Azure credentials gave a token; check the network, and set up "
        "Workload Identity for the service account or run `az login`"
    )
