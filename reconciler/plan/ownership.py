"""Decides who manages a live Secret. Only our record makes it ours, not a UID or field manager."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from reconciler.model.marks import DEFAULT_OWNER, OWNER_LABEL, PROTECT, keep_marks
from reconciler.model.observed import Live, Part
from reconciler.model.record import Record
from reconciler.model.wanted import Wanted
from reconciler.plan.policy import Policy

_TOOL_MARKS = {
    Part("labels", "kustomize.toolkit.fluxcd.io/name"): "Flux",
    Part("labels", "kustomize.toolkit.fluxcd.io/namespace"): "Flux",
    Part("labels", "helm.toolkit.fluxcd.io/name"): "Flux",
    Part("labels", "helm.toolkit.fluxcd.io/namespace"): "Flux",
    Part("labels", "argocd.argoproj.io/instance"): "Argo CD",
    Part("annotations", "argocd.argoproj.io/tracking-id"): "Argo CD",
    Part("annotations", "argocd.argoproj.io/installation-id"): "Argo CD",
    Part("annotations", "meta.helm.sh/release-name"): "Helm",
    Part("annotations", "meta.helm.sh/release-namespace"): "Helm",
}
_MANAGED_BY = Part("labels", "app.kubernetes.io/managed-by")
_INSTANCE = Part("labels", "app.kubernetes.io/instance")


class Rivals(NamedTuple):
    names: tuple[str, ...]
    marks: frozenset[Part]  # What taking the Secret over removes.


def is_set(live: Live, annotation: str) -> bool:
    """Whether a guard is on. People type these, so a label counts, and any value but "false"."""
    return is_on(live.annotations, annotation) or is_on(live.labels, annotation)


def is_on(marks: Mapping[str, str], guard: str) -> bool:
    return guard in marks and marks[guard].strip().lower() != "false"


def protections(live: Live) -> list[str]:
    """Returns the labels and annotations that protect this Secret from deletion."""
    ours = [PROTECT] if is_set(live, PROTECT) else []
    return ours + keep_marks(live.labels, live.annotations)


def own_record(live: Live, owner: str) -> Record | None:
    return live.record if _reconciler_of(live) == {owner} else None


def names_only_another_cluster(secrets: Iterable[Live], policy: Policy) -> str | None:
    """Returns the cluster that our records name, if none of them names this cluster.

    A Secret that was approved during the hold says nothing about the others.
    """
    other = None
    for live in secrets:
        if record := own_record(live, policy.owner):
            if not policy.target.answers_to(record.cluster):
                other = min(other or record.cluster, record.cluster)
            elif not record.former_cluster:
                return None
    return other


def rivals(live: Live, wanted: Wanted | None, owner: str) -> Rivals:
    """Returns the other managers of this Secret. Marks that git itself declares do not count."""
    others = _reconciler_of(live) - {owner, DEFAULT_OWNER}
    names = [f"the reconciler {name}" for name in sorted(others)]
    if wanted and wanted.steering.metadata_only:
        # A Secret can have only one record, so another reconciler counts even here.
        return Rivals(tuple(names), frozenset())
    sources = [it for it in (wanted, own_record(live, owner)) if it]
    marks = {
        part: tool
        for part, tool in _tool_marks(live).items()
        if not any(part.name in getattr(source, part.section) for source in sources)
    }
    record = own_record(live, owner)
    declared = {
        *(record.owners if record else ()),
        *(it.id for it in (wanted.owners if wanted else ())),
    }
    for reference in live.owners:
        if reference.controller and reference.id not in declared:
            marks[Part("ownerReferences", reference.uid)] = f"its controller {reference.id}"
    handed_over_by = wanted.steering.take_over if wanted else None
    # A Secret of a HelmRelease has Flux's labels too, but Helm's marks still hold it.
    names += (tool for tool in marks.values() if tool != handed_over_by)
    return Rivals(tuple(dict.fromkeys(names)), frozenset(marks))


def _reconciler_of(live: Live) -> set[str]:
    """Returns the owners that its label and record name. A copy by a mirroring tool has none."""
    if not live.record or live.record.id != live.id:
        return set()
    return {live.record.owner, live.labels.get(OWNER_LABEL, live.record.owner)}


def _tool_marks(live: Live) -> dict[Part, str]:
    marks = {
        part: tool
        for part, tool in _TOOL_MARKS.items()
        if part.name in (live.labels if part.section == "labels" else live.annotations)
    }
    if live.labels.get(_MANAGED_BY.name) == "Helm":
        marks[_MANAGED_BY] = "Helm"
    # Argo CD 2 tracks by this label, but many others set it too.
    if (live.writer_of(_INSTANCE) or "").startswith("argocd"):
        marks[_INSTANCE] = "Argo CD"
    return marks
