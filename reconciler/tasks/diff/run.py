"""Reports what changes on each cluster between two commits, from git alone."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

from reconciler.definitions.catalog import Catalog
from reconciler.engine.fleet import Fleet
from reconciler.engine.once import fleet_report
from reconciler.model.change import WRITES, Action, Change, NameChanges
from reconciler.model.errors import ConfigError, Problem
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.selector import Selector
from reconciler.model.value import SealedValue
from reconciler.model.wanted import Wanted
from reconciler.tasks import assumed_clusters, coverage
from reconciler.tasks.assumed_clusters import AssumedCluster, Requirement
from reconciler.tasks.assumed_namespaces import offline_desired
from reconciler.tasks.diff.ciphertexts import Ciphertexts
from reconciler.tasks.diff.overridden import overridden_edits
from reconciler.tasks.diff.predict import ALL_KEYS, PredictedChanges
from reconciler.tasks.diff.waves import waves_reached

Changes = dict[SecretId, Change]

_DISCOVERY_CAVEAT = (
    "which clusters discovery finds, and their labels, cannot be known here; each discovered "
    "entry shows a cluster with no more than the labels that it names"
)
_HASHES = (
    "without keys, names are shown without kustomize's hash; a hashed Secret whose data changes "
    "is created under a new name, and the old one is pruned"
)


def diff(
    old: Catalog,
    new: Catalog,
    names: Sequence[str],
    selector: Selector | None,
    flags: Sequence[str] = (),
) -> Report:
    """Both catalogs' loaders must have `keys_optional`. Suggested commands get `flags`."""
    requirements = assumed_clusters.requirements_of(
        [*coverage.every_layer(old), *coverage.every_layer(new)]
    )
    for wave in new.settings.rollout.waves if new.settings.rollout else ():
        requirements.append(assumed_clusters.Requirement(None, (wave.clusters,)))
    requirements += (Requirement(name, (selector,) if selector else ()) for name in [*names, None])
    earlier, fleet = (
        {
            it.title: it
            for it in assumed_clusters.listed(settings)
            + assumed_clusters.hypothetical(settings, requirements)
        }
        for settings in (old.settings, new.settings)
    )
    chosen = _choose(list(fleet.values()), names, selector)
    targets = {it.title: it.target for it in fleet.values() if not it.origin}
    texts = Ciphertexts(old.files), Ciphertexts(new.files)
    predictions: dict[str, PredictedChanges] = {}
    old_warnings: set[Problem] = set()
    layer_pairs = []
    for title, assumed in fleet.items():
        views = [(assumed.view_of(new), assumed.target)]
        if before := earlier.get(title) or _renamed(assumed, earlier):
            views.append((before.view_of(old), before.target))
        head, *base = offline_desired(views, targets)
        layer_pairs += [(it.layering, head.layering) for it in base]
        old_warnings.update(warning for it in base for warning in it.desired.warnings)
        predictions[title] = PredictedChanges(base[0] if base else None, head, targets, texts)
    changes = {title: {it.id: it for it in each.changes()} for title, each in predictions.items()}
    while _follow_copies(predictions, changes) | _follow_templates(predictions, changes):
        pass
    clusters = [
        _cluster(it, predictions[it.title], changes[it.title], old_warnings, flags) for it in chosen
    ]
    by_title = {it.title: it.target for it in chosen}
    staged = new.settings.rollout
    rollout = waves_reached(staged, by_title, clusters) if staged else None
    # Leave out a hypothetical cluster whose changes equal those of its discovery's default case.
    alike = {it.name: replace(it, name="") for it in clusters}
    clusters = [
        cluster
        for it, cluster in zip(chosen, clusters, strict=True)
        if it.origin in (None, it.title) or alike.get(it.origin or "") != alike[it.title]
    ]
    warnings = [Problem(None, it) for it in _caveats(new, fleet, clusters)]
    warnings += overridden_edits(layer_pairs)
    warnings += _leaving(earlier, fleet, [*flags, "--base", old.snapshot.revision or "HEAD"])
    report = fleet_report(new.snapshot.revision, False, clusters, Fleet({}), (), warnings)
    return replace(report, base=old.snapshot.revision, rollout=rollout)


def _choose(
    fleet: list[AssumedCluster], names: Sequence[str], selector: Selector | None
) -> list[AssumedCluster]:
    known = [it.target.name for it in fleet]
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, n=5, cutoff=0)
            raise ConfigError(f"--cluster: there is no cluster {name}; try {', '.join(near)}")
    chosen = [
        it
        for it in fleet
        if (not names or it.target.name in names)
        and (not selector or selector.matches(it.target.labels))
    ]
    if selector and not chosen:
        raise ConfigError(f"--selector: no cluster matches {selector}; check its labels")
    return chosen


def _renamed(
    assumed: AssumedCluster, earlier: Mapping[str, AssumedCluster]
) -> AssumedCluster | None:
    return next((earlier[it] for it in assumed.target.previous_names if it in earlier), None)


def _follow_copies(
    predictions: Mapping[str, PredictedChanges], changes: Mapping[str, Changes]
) -> bool:
    """Adds the copies whose sources change. Returns whether there were any."""

    def is_changing(source: SecretAddress, title: str, cluster: str) -> bool:
        change = changes.get(title if source.cluster == cluster else source.cluster, {}).get(
            source.id
        )
        return bool(change and change.action in WRITES and change.keys)

    found = False
    for title, prediction in predictions.items():
        for secret, wanted in prediction.after.secrets.items():
            if not isinstance(wanted, Wanted) or not wanted.copy_of:
                continue
            shown = prediction.shown(secret)
            own = changes[title].get(shown, Change(shown, Action.UPDATE))
            is_open = own.action is Action.UPDATE and not own.keys
            if is_open and is_changing(wanted.copy_of, title, prediction.cluster):
                copied = tuple(sorted(key for key, _ in wanted.steering.copy_keys or ()))
                keys = NameChanges(possibly_changed=copied or (ALL_KEYS,))
                reason = f"it is a copy of {wanted.copy_of}, which changes"
                changes[title][shown] = replace(own, keys=keys, reason=reason)
                found = True
    return found


def _follow_templates(
    predictions: Mapping[str, PredictedChanges], changes: Mapping[str, Changes]
) -> bool:
    """Adds the encrypted values whose sources change. Without keys, their references are hidden."""
    found = False
    for title, prediction in predictions.items():
        known = changes[title]
        for secret, wanted in prediction.after.secrets.items():
            if not isinstance(wanted, Wanted) or not wanted.templates:
                continue
            shown = prediction.shown(secret)
            own = known.get(shown, Change(shown, Action.UPDATE))
            listed = {*own.keys.added, *own.keys.changed, *own.keys.possibly_changed}
            changing = {
                key: source
                for key, template in wanted.templates.items()
                if key not in listed and isinstance(wanted.data[key], SealedValue)
                for source in template.sources_for(secret)
                if (change := known.get(prediction.shown(source)))
                and change.action in WRITES
                and change.keys
            }
            if changing and own.action is Action.UPDATE:
                unsure = tuple(sorted({*own.keys.possibly_changed, *changing}))
                reason = f"it takes values from {min(changing.values())}, which changes"
                keys = replace(own.keys, possibly_changed=unsure)
                known[shown] = replace(own, keys=keys, reason=own.reason or reason)
                found = True
    return found


def _cluster(
    assumed: AssumedCluster,
    prediction: PredictedChanges,
    changes: Changes,
    old_warnings: set[Problem],
    flags: Sequence[str],
) -> ClusterReport:
    # Only a report of the cluster itself can say which live Secrets a command would release.
    preview = shlex.join(["reconcile", "--once", *flags, "--cluster", assumed.title])
    label = f"To preview {assumed.title} after the merge, and get the command that lifts the hold"
    secrets = [
        replace(it, commands=(preview,), command_labels=(label,))
        if it.hold_ids and not assumed.origin
        else replace(it, commands=(), command_labels=())
        for it in changes.values()
    ]
    return ClusterReport(
        assumed.title,
        ClusterState.PAUSED if assumed.paused else ClusterState.OK,
        secrets=tuple(sorted(secrets, key=lambda it: it.id)),
        reason="its changes wait while the config has `paused: true`" if assumed.paused else None,
        problems=prediction.after.problems,
        warnings=(
            *(it for it in prediction.after.warnings if it not in old_warnings),
            *prediction.caveats(),
        ),
    )


def _leaving(
    earlier: Mapping[str, AssumedCluster], fleet: Mapping[str, AssumedCluster], flags: Sequence[str]
) -> Iterator[Problem]:
    for title, assumed in earlier.items():
        kept = title in fleet or any(it.target.answers_to(title) for it in fleet.values())
        if not kept and assumed.origin in (None, title):
            name, each = ("NAME", " for each cluster") if assumed.origin else (title, "")
            release = shlex.join(["reconcile", "release", "--cluster", name, *flags, "--apply"])
            yield Problem(
                None,
                f"the cluster {title} leaves the config, and its Secrets stay; once the new config "
                f"is deployed, `{release}`{each} removes our marks from them and keeps their data",
            )


def _caveats(
    new: Catalog,
    fleet: Mapping[str, AssumedCluster],
    clusters: Sequence[ClusterReport],
) -> Iterator[str]:
    yield from new.snapshot.warnings
    changing = [cluster for cluster in clusters if cluster.secrets]
    if new.settings.discovery and any(fleet[it.name].origin for it in changing):
        yield _DISCOVERY_CAVEAT
    if changing and new.settings.kustomize.name_hash and new.files.sealed:
        yield _HASHES
