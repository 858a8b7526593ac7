"""Cluster tokens from a cloud identity. Each cloud's library is imported only when it is used.

The libraries' errors can quote tokens, so of each only the type and the error code are shown.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from reconciler import threads
from reconciler.cluster.access import CloudIdentity, Credentials
from reconciler.cluster.errors import Unreachable

_LIBRARIES = {"eks": "botocore", "gke": "google-auth", "aks": "azure-identity"}


def log_in(identity: CloudIdentity, timeout: float) -> Credentials:
    cloud = identity.cloud
    try:
        provider = import_module(f"{__name__}.{cloud}")
    except ImportError:
        raise Unreachable(
            f"`auth.{cloud}` needs a library that is not installed; install secret-reconciler "
            f"with its extra `{cloud}`, or run `pip install {_LIBRARIES[cloud]}`"
        ) from None
    task: Callable[[], Credentials] = partial(provider.log_in, identity, timeout)
    try:
        # The libraries retry, and try one source after another, each with its own timeout.
        return threads.call_within(timeout, "cloud login", task)
    except TimeoutError:
        cause = f"it timed out after {timeout:g} s; check the network and the proxy settings"
    except Exception as error:
        cause = provider.explain(error)
    raise Unreachable(f"the {cloud.upper()} login as {provider.describe(identity)} failed: {cause}")


def rejection(identity: CloudIdentity) -> Unreachable:
    """The error for a token that the cloud gave and the cluster answered with 401."""
    provider = import_module(f"{__name__}.{identity.cloud}")
    return Unreachable(
        f"the cluster did not accept the {identity.cloud.upper()} login as "
        f"{provider.describe(identity)}; {provider.REJECTION_REMEDY}"
    )
