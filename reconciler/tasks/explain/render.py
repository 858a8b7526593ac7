"""Renders an explanation as an outline, and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from reconciler.model.change import Change
from reconciler.model.report import ClusterState
from reconciler.report import wording
from reconciler.report.document import VERSION, Document, change_to_document
from reconciler.report.outline import Fact, Outline, notices
from reconciler.tasks.explain.provenance import Candidate, KeyOrigin, Match, labels_text
from reconciler.tasks.explain.run import ClusterExplanation, Explanation, LiveStatus
from reconciler.tasks.explain.users import User

_ROLLED = {True: "yes", False: "no", None: "unknown"}
_MATCHED = {True: "matches", False: "does not match", None: "may match"}


def to_document(explanation: Explanation) -> Document:
    document = asdict(replace(explanation, clusters=[]))
    del document["secret"]
    clusters = [
        asdict(replace(it, change=None), dict_factory=_fields)
        | {"change": it.change and change_to_document(it.change)}
        for it in explanation.clusters
    ]
    return {"version": VERSION, **explanation.secret._asdict(), **document, "clusters": clusters}


def _fields(pairs: list[tuple[str, object]]) -> Document:
    return {
        name: value for name, value in pairs if value or name not in ("filled_from", "amendment")
    }


def to_outline(explanation: Explanation) -> Outline:
    revision = explanation.revision
    where = f"at commit {wording.short(revision)}" if revision else "in the working tree"
    closing = [
        Fact("Not reached", f"{file} defines this name, but is in no layer of any cluster")
        for file in explanation.unreached_files
    ]
    if explanation.similar:
        closing.append(Fact("Did you mean", ", ".join(explanation.similar)))
    return [
        [Fact("Secret", f"{explanation.secret}, {where}")],
        *(
            [Fact("Cluster", f"{it.name}: {it.verdict}", list(_cluster_facts(it)))]
            for it in explanation.clusters
        ),
        closing + notices(explanation.problems, explanation.warnings),
    ]


def _cluster_facts(explained: ClusterExplanation) -> Iterator[Fact]:
    if explained.state is not ClusterState.OK:
        yield Fact("State", f"{explained.state}, so this is from git alone ({explained.reason})")
    yield Fact("Labels", labels_text(explained.labels))
    for layer in explained.layers:
        below = [_match(layer.selector)] if layer.selector else []
        yield Fact("Layer", f"{layer.path} {layer.outcome}", below)
    yield from map(_candidate, explained.definitions)
    if explained.other_namespaces:
        yield Fact("Other namespaces", wording.some(explained.other_namespaces, 20))
    if explained.copy_from:
        yield Fact("Copy of", explained.copy_from)
    yield from map(_key, explained.keys)
    if explained.wanted is not False or (explained.live and explained.live.ours):
        for rule in explained.prune:
            yield Fact("Prune", f"{rule.setting}: {rule.value}, from {rule.source}")
    if explained.live:
        yield Fact("Live", _live(explained.live))
    yield from map(_user, explained.used_by or ())
    if explained.change:
        yield _plan(explained.change)
    yield from notices(explained.problems, explained.warnings)


def _match(match: Match) -> Fact:
    text = f'{match.kind} "{match.selector}" {_MATCHED[match.matched]} {match.against}'
    return Fact("Selector", text)


def _candidate(candidate: Candidate) -> Fact:
    namespace = ": ".join(filter(None, [candidate.namespace, candidate.namespace_reason]))
    below = [Fact("Namespace", namespace), *map(_match, candidate.selectors)]
    if candidate.objects:
        below.append(Fact("Delivered by", " -> ".join(candidate.objects)))
    below += (Fact("Variable", f"{name} from {it}") for name, it in candidate.variables.items())
    if candidate.other_files:
        below.append(Fact("Shaped by", ", ".join(candidate.other_files)))
    text = f"{candidate.file} (layer {candidate.layer}): {candidate.outcome}"
    return Fact("Definition", text, below)


def _key(origin: KeyOrigin) -> Fact:
    earlier = ", ".join(source.file for source in origin.overrides)
    if not (source := origin.given_by):
        return Fact("Key", f"{origin.key} of {earlier} is not applied")
    over = f", over {earlier}" if earlier else ""
    filled = f", filled in from {', '.join(origin.filled_from)}" if origin.filled_from else ""
    place = f"{source.file} (layer {source.layer})"
    amended = f", amended by {origin.amendment}" if origin.amendment else ""
    return Fact("Key", f"{origin.key} from {place}{amended}{over}{filled}")


def _live(live: LiveStatus) -> str:
    if not live.exists:
        return "it does not exist"
    managers = [*["this reconciler"] * live.ours, *live.managers]
    return f"it exists, and is managed by {' and '.join(managers) or 'no tool that is known'}"


def _user(user: User) -> Fact:
    keys = f" ({', '.join(user.keys)})" if user.keys else ""
    optional = ", optional" if user.optional else ""
    text = f"{user.kind}/{user.name}, through {' and '.join(user.via)}{keys}{optional}"
    return Fact("Used by", text, [Fact("Rolled", f"{_ROLLED[user.rolled]}: {user.reason}")])


def _plan(change: Change) -> Fact:
    below = [
        Fact("Detail", f"{it.symbol} {it.kind} {it.name}" + (it.note and f" ({it.note})"))
        for it in wording.details(change)
    ]
    said = (("Reason", change.reason), ("Remedy", change.remedy))
    below += (Fact(label, text) for label, text in said if text)
    below += (
        Fact("Command", label, [Fact("Run", command)])
        for label, command in zip(change.command_labels, change.commands, strict=True)
    )
    notes = ", ".join(wording.notes(change))
    return Fact("Plan", change.action + (notes and f" ({notes})"), below)
