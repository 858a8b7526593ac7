"""An EKS token is a presigned request to STS, which the cluster sends to learn who signed it."""

import base64
import os
import re
import threading
import time
from typing import Any, NamedTuple

import botocore.session
from botocore import exceptions
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials

from reconciler.cluster.access import CloudIdentity, Credentials

REJECTION_REMEDY = "check auth.eks.cluster, and give that identity an access entry on the cluster"

_TOKEN_SECONDS = 14 * 60  # EKS accepts one for 15 minutes, whatever its URL says.
_REUSE_SECONDS = 60


class _Signer(NamedTuple):
    keys: Any
    endpoint: str
    region: str
    expires_at: float
    reuse_until: float


_signers: dict[object, _Signer] = {}
_locks: dict[object, threading.Lock] = {}


def log_in(identity: CloudIdentity, timeout: float) -> Credentials:
    key = identity.region, identity.role_arn, identity.profile
    with _locks.setdefault(key, threading.Lock()):  # One role serves all its clusters.
        if key not in _signers or _signers[key].reuse_until < time.time():
            _signers[key] = _new_signer(identity, timeout)
        signer = _signers[key]
    request = AWSRequest(
        "GET",
        f"{signer.endpoint}/?Action=GetCallerIdentity&Version=2011-06-15",
        {"x-k8s-aws-id": identity.cluster},
    )
    SigV4QueryAuth(signer.keys, "sts", signer.region, expires=60).add_auth(request)
    token = "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")
    return Credentials.expiring(min(signer.expires_at, time.time() + _TOKEN_SECONDS), token)


def _new_signer(identity: CloudIdentity, timeout: float) -> _Signer:
    session = botocore.session.Session(profile=identity.profile)
    region = (
        identity.region
        or os.environ.get("AWS_REGION")
        or session.get_config_variable("region")
        or "us-east-1"
    )
    session.set_config_variable("region", region)
    session.set_config_variable("sts_regional_endpoints", "regional")
    retries = {"mode": "standard", "total_max_attempts": 2}
    session.set_default_client_config(
        Config(connect_timeout=timeout, read_timeout=timeout, retries=retries)
    )
    if (found := session.get_credentials()) is None:
        raise exceptions.NoCredentialsError
    sts = session.create_client("sts")
    if identity.role_arn:
        answer = sts.assume_role(RoleArn=identity.role_arn, RoleSessionName="secret-reconciler")
        role = answer["Credentials"]
        keys = ReadOnlyCredentials(
            role["AccessKeyId"], role["SecretAccessKey"], role["SessionToken"]
        )
        expiry = role["Expiration"]
    else:
        keys = found.get_frozen_credentials()
        expiry = getattr(found, "_expiry_time", None)  # botocore has no public name for it.
    now = time.time()
    expires_at = expiry.timestamp() if expiry else float("inf")
    reuse_until = now + min(_REUSE_SECONDS, (expires_at - now) / 2)
    return _Signer(keys, sts.meta.endpoint_url.rstrip("/"), region, expires_at, reuse_until)


def describe(identity: CloudIdentity) -> str:
    if identity.profile:
        source = f"the AWS profile {identity.profile}"
    elif os.environ.get("AWS_ACCESS_KEY_ID"):
        source = "the key in AWS_ACCESS_KEY_ID"
    elif role := os.environ.get("AWS_ROLE_ARN"):
        source = f"the role {role}"
    elif profile := os.environ.get("AWS_PROFILE"):
        source = f"the AWS profile {profile}"
    else:
        source = "the default AWS identity"
    who = f"the role {identity.role_arn} (assumed by {source})" if identity.role_arn else source
    return f"{who} for the EKS cluster {identity.cluster}"


def explain(error: Exception) -> str:
    if isinstance(error, exceptions.NoCredentialsError):
        return (
            "no AWS credentials were found; give the service account an IAM role "
            "(IRSA or Pod Identity), or set AWS_PROFILE"
        )
    if isinstance(error, exceptions.ClientError):
        code = re.sub(r"\W", "", str(error.response.get("Error", {}).get("Code")))[:40]
        return (
            f"AWS answered {error.operation_name} with {code}; "
            "check the role's trust policy, and that the credentials have not expired"
        )
    if isinstance(error, exceptions.ProfileNotFound):
        return "there is no such profile; add it to the AWS config file"
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return (
            f"AWS could not be reached ({type(error).__name__}); check the region and the network"
        )
    return (
        f"botocore raised {type(error).__name__}; "
        "run `aws sts get-caller-identity` in the same environment to see why"
    )
