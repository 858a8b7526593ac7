"""The objects on a cluster that use Secrets, and the health of the workloads among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from reconciler.model.identity import SecretId


class Use(NamedTuple):
    """One reference to a Secret in the same namespace."""

    secret: str
    via: str  # The field: env, envFrom, volume, volume driver, imagePullSecrets, tls or secrets.
    keys: tuple[str, ...] = ()  # The keys that it names. Empty if it takes whatever is there.
    optional: bool = False


@dataclass(frozen=True, slots=True)
class Consumer:
    """A workload, Pod, Ingress or ServiceAccount that refers to at least one Secret."""

    title: str  # Kind/name.
    uses: tuple[Use, ...]
    owner: str | None = None  # Kind/name of its controller. For a ReplicaSet, of its Deployment.
    terminating: bool = False
    # The annotations by which we restart it: of a Pod, or of a workload's Pod template.
    restart_marks: Mapping[str, str] = field(default_factory=dict)
    started: str | None = None  # Of a Pod: when its oldest running container started, RFC 3339.
    # Of a Deployment, StatefulSet or DaemonSet: the object, less its Pod template.
    manifest: Mapping[str, Any] | None = None

    def uses_of(self, secret: str) -> list[Use]:
        return [use for use in self.uses if use.secret == secret]


@dataclass(frozen=True, slots=True)
class Usage:
    """What was read, by namespace. A namespace in `errors` may have more consumers."""

    consumers: Mapping[str, list[Consumer]] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)

    def error_in(self, namespace: str) -> str | None:
        unread = None if namespace in self.consumers else f"{namespace} was not read in this pass"
        return self.errors.get(namespace, unread)

    def users_of(self, secret: SecretId) -> dict[str, list[Consumer]]:
        """Groups a Secret's consumers under the Kind/name of the top owner of each, sorted."""
        consumers = self.consumers.get(secret.namespace, ())
        owners = {it.title: it.owner for it in consumers if it.owner}
        found: dict[str, list[Consumer]] = {}
        for consumer in consumers:
            if consumer.uses_of(secret.name):
                parent = consumer.owner or consumer.title
                found.setdefault(owners.get(parent, parent), []).append(consumer)
        return dict(sorted(found.items()))


class HealthState(StrEnum):
    """From best to worst."""

    HEALTHY = "healthy"
    PROGRESSING = "progressing"
    UNKNOWN = "unknown"  # Something could not be read. That is no reason to go on, or to go back.
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Health:
    """The worst state among the workloads of some Secrets, and which workload has it."""

    state: HealthState = HealthState.HEALTHY
    secret: SecretId | None = None
    workload: str | None = None  # Kind/name, in the Secret's namespace.
    reason: str = ""
    # A sentence for each workload that is healthy without having started on the new value.
    untested: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.workload:
            return f"{self.workload}, which uses the Secret {self.secret}, {self.reason}"
        return f"the Secret {self.secret}: {self.reason}" if self.secret else self.state.value
