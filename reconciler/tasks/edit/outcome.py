"""What an edit does to each cluster, and how `set` and `unset` report it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from reconciler.definitions.catalog import Catalog
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.wanted import Blocked, Wanted
from reconciler.report.document import VERSION, Document
from reconciler.report.outline import Fact, Outline
from reconciler.report.wording import some
from reconciler.tasks.assumed_clusters import AssumedCluster
from reconciler.tasks.assumed_namespaces import offline_desired


@dataclass(slots=True)
class Outcome:
    namespace: str
    name: str
    key: str
    action: str  # set, unset or unchanged
    file: str
    amendment: str | None = None
    folded: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    clusters: list[str] = field(default_factory=list)  # Where this Secret changes.
    others: dict[str, list[str]] = field(default_factory=dict)  # Other Secrets, with clusters.
    warnings: list[str] = field(default_factory=list)
    created: bool = False  # No cluster had the Secret before.


@dataclass(slots=True)
class Effects:
    changed: dict[SecretId, list[str]] = field(default_factory=dict)  # Each with its clusters.
    problems: dict[Problem, None] = field(default_factory=dict)  # Only the new ones.
    warnings: dict[Problem, None] = field(default_factory=dict)


def effects_of(before: Catalog, after: Catalog, fleet: Sequence[AssumedCluster]) -> Effects:
    effects = Effects()
    targets = {it.title: it.target for it in fleet if not it.origin}
    for cluster in fleet:
        views = [(cluster.view_of(it), cluster.target) for it in (before, after)]
        old, new = offline_desired(views, targets)
        for secret, wanted in new.desired.secrets.items():
            if _data(wanted) != _data(old.desired.secrets.get(secret)):
                shown = secret._replace(namespace=new.patterns.get(secret, secret.namespace))
                effects.changed.setdefault(shown, []).append(cluster.title)
        known = {*old.desired.problems, *old.desired.warnings}
        effects.problems |= {it: None for it in new.desired.problems if it not in known}
        effects.warnings |= {it: None for it in new.desired.warnings if it not in known}
    return effects


def _data(wanted: Wanted | Blocked | None) -> object:
    return wanted.data if isinstance(wanted, Wanted) else wanted and wanted.reason


def to_document(outcome: Outcome) -> Document:
    return {"version": VERSION, **asdict(outcome)}


def to_outline(outcome: Outcome) -> Outline:
    subject = f"{outcome.key} of {outcome.namespace}/{outcome.name}"
    label = {"set": "Set", "unset": "Removed", "unchanged": "Unchanged"}[outcome.action]
    facts = [Fact("Folded", f"{it} into {outcome.file}") for it in outcome.folded]
    facts += [Fact("Created", f"the Secret {outcome.namespace}/{outcome.name}")] * outcome.created
    facts.append(Fact(label, f"{subject}, in {outcome.amendment or outcome.file}"))
    if outcome.amendment:
        facts.append(Fact("Amends", f"{outcome.file}, which no key here decrypts"))
    own = (outcome.file, outcome.amendment)
    facts += (Fact("Updated", path) for path in outcome.written if path not in own)
    if outcome.action != "unchanged":
        facts.append(Fact("Reaches", _clusters(outcome.clusters)))
    facts += (
        Fact("Also changes", f"{name} on {_clusters(it)}") for name, it in outcome.others.items()
    )
    return [facts, [Fact("Warning", warning) for warning in outcome.warnings]]


def _clusters(titles: Sequence[str]) -> str:
    if not titles:
        return "no cluster"
    return f"{'the cluster' if len(titles) == 1 else f'{len(titles)} clusters:'} {some(titles, 50)}"
