"""The errors that a request to an API server can raise."""

import re
from collections.abc import Iterable

from reconciler.cluster.scrub import scrub
from reconciler.model.errors import ReconcilerError

_ADMISSION = re.compile(r"denied (?:the )?request|failed calling webhook|admission webhook")


class ClusterError(ReconcilerError):
    """Base class of all errors in talking to a cluster."""


class Unreachable(ClusterError):
    """The server gave no usable response. A write may still have taken effect."""


class Stopped(ClusterError):
    """The write was not sent, because this process may no longer write to the cluster."""


class Refused(ClusterError):
    """The server rejected the request. Its text may quote a Secret: use `explain` to show it."""

    def __init__(self, code: int, reason: str, said: str, *, resent: bool = False) -> None:
        super().__init__(f"the server answered {code}")
        self.code = code
        self.reason = reason
        self.resent = resent  # An earlier try got no clear answer, and may have taken effect.
        self.retry_after: float | None = None  # The seconds that the server asked us to wait.
        self._message = said
        if code == 401 and self.by_admission:  # A webhook's choice; our credentials are good.
            self.code = 403

    @property
    def by_admission(self) -> bool:
        return _ADMISSION.search(self._message) is not None

    @property
    def by_rbac(self) -> bool:
        cannot = re.search(r'is forbidden: User ".*" cannot \w+ resource', self._message)
        return self.code == 403 and not self.by_admission and cannot is not None

    @property
    def is_conflict(self) -> bool:
        return self.code == 409 and not self.by_admission

    @property
    def is_missing(self) -> bool:
        return self.code == 404 and not self.by_admission

    @property
    def is_transient(self) -> bool:
        return (self.code == 429 or self.code >= 500) and not self.by_admission

    def mentions(self, text: str) -> bool:
        return text in self._message

    def explain(self, values: Iterable[bytes] = ()) -> str:
        """Returns the server's message, with anything that resembles `values` redacted."""
        said = scrub(self._message, values)
        return f"{self}: {said}" if said else str(self)


def explain(error: ClusterError) -> str:
    """Describes the error of a request that neither sent a Secret nor ran admission on one."""
    return error.explain() if isinstance(error, Refused) else str(error)
