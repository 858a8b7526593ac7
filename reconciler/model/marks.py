"""The labels and annotations that we write on Secrets or obey there."""

from collections.abc import Mapping

from reconciler.model.value import text_of

PREFIX = "secret-reconciler/"
FIELD_MANAGER = "secret-reconciler"
DEFAULT_OWNER = "default"

OWNER_LABEL = PREFIX + "owner"
RECORD = PREFIX + "record"
PROTECT = PREFIX + "protect"
SUSPEND = PREFIX + "suspend"
APPROVE = PREFIX + "approve"
APPROVE_HOLDS = PREFIX + "approve-holds"
HELD = PREFIX + "held"
RESTART_TOKEN = PREFIX + "restart-token"
CREATE_ONLY = PREFIX + "create-only"
TAKE_OVER = PREFIX + "take-over"

# Holds every value of the Secret in clear.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
DELETE_FOR_MOVE = "clusterctl.cluster.x-k8s.io/delete-for-move"

FLUX = "kustomize.toolkit.fluxcd.io/"
_FLUX_PRUNE = FLUX + "prune"
_ARGO_OPTIONS = "argocd.argoproj.io/sync-options"
# Nobody is there to confirm a deletion, so asking for that forbids it.
_ARGO_KEEPS = frozenset({"Prune=false", "Prune=confirm"})
_KEEP_MARKS = {
    _FLUX_PRUNE: {"disabled"},
    FLUX + "reconcile": {"disabled"},
    FLUX + "ssa": {"ignore"},
    _ARGO_OPTIONS: {"prune=false", "prune=confirm", "delete=false", "delete=confirm"},
    "helm.sh/resource-policy": {"keep"},
}


def flux_marks(name: str, labels: Mapping[str, str], annotations: Mapping[str, str]) -> set[str]:
    """Returns the values of a Flux label or annotation, in lower case, as Flux reads them."""
    key = FLUX + name
    return {text_of(marks[key]).lower() for marks in (labels, annotations) if key in marks}


def is_create_only(labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    return "ifnotpresent" in flux_marks("ssa", labels, annotations)


def keep_marks(labels: Mapping[str, str], annotations: Mapping[str, str]) -> list[str]:
    """Returns the marks that stop Flux, Argo CD or Helm from deleting a Secret. We obey them."""
    return [
        key
        for key, values in _KEEP_MARKS.items()
        if any(
            not values.isdisjoint(marks[key].lower().replace(",", " ").split())
            for marks in (labels, annotations)
            if key in marks
        )
    ]


def others_protections(labels: Mapping[str, str], annotations: Mapping[str, str]) -> list[str]:
    """Returns the marks that mean `protect` in git. The other keep marks act once they are live."""
    found = []
    if "disabled" in flux_marks("prune", labels, annotations):
        found.append(_FLUX_PRUNE)
    if not _ARGO_KEEPS.isdisjoint(annotations.get(_ARGO_OPTIONS, "").replace(",", " ").split()):
        found.append(_ARGO_OPTIONS)
    return found
