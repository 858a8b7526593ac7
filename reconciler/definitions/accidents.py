"""Holds the Secrets that an emptied, truncated, renamed or ignored file would change.

Such a file has no error that the layer's reader could see: it just defines less. To find what a
damaged file defined, the cluster is composed again with the file's last intact version.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from reconciler.definitions.amendments.format import amended_path
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.deleted_files import held_by_deleted_files
from reconciler.definitions.detached_amendments import held_by_detached
from reconciler.definitions.detect import EXTENSIONS
from reconciler.definitions.renames import stem
from reconciler.definitions.truncation import Shape
from reconciler.definitions.unread import replaced_by_stubs, unread_secrets
from reconciler.definitions.versions import HISTORY_FAILED, Past
from reconciler.model.equality import same_content
from reconciler.model.errors import Code, Problem
from reconciler.model.identity import SecretId
from reconciler.model.target import Target
from reconciler.model.wanted import AtRisk, Blocked, Desired, Risk, Wanted

_NO_HISTORY = (
    "it is empty or incomplete, and git's history does not show what it held before; restore or "
    "delete it, give a Secret with no values `data: {}`, or commit it in a clone with full history"
)
WITHOUT_CLUSTER = AtRisk({}, lambda _: True)


def with_holds(
    desired: Desired,
    catalog: Catalog,
    cluster: Target,
    at_risk: AtRisk,
    compose: Callable[[Catalog], Desired],
) -> Desired:
    """Returns `desired` with those holds. `compose` builds this cluster from another catalog."""
    layers = catalog.layers_for(cluster)
    shapes = _suspects(catalog, layers, at_risk)
    pasts = catalog.versions.pasts(shapes)
    held = list(_held_by_unread(catalog, layers, at_risk.risks))
    held += _held_by_stubs(catalog, layers, at_risk.risks)
    held += _held_by_duplicates(desired, catalog, layers, at_risk.risks)
    held += _held_without_history(layers, shapes, pasts, at_risk.risks)
    held += held_by_deleted_files(desired, catalog, layers, at_risk.risks, compose)
    held += held_by_detached(desired, catalog, at_risk.risks)
    warnings = []
    before = desired
    if intact := {path: past.intact for path, past in pasts.items() if past.intact}:
        earlier = catalog.restored(intact)
        before = compose(earlier)
        for secret in _differing(before, desired):
            path = _file_behind(secret, earlier, layers, intact)
            if secret in desired.secrets or at_risk.exists(secret):
                held.append((secret, _damaged(path, shapes[path])))
            else:
                warnings.append(_damaged(path, shapes[path]))
        problem = _damaged(path := min(intact), shapes[path])
        held += (
            (secret, problem)
            for secret, risk in at_risk.risks.items()
            if risk.lost_layers and before.doubt_about(secret) and not desired.doubt_about(secret)
        )
    held = [it for it in held if not isinstance(desired.secrets.get(it[0]), Blocked)]
    problems = dict.fromkeys(problem for _, problem in held)
    if not (held or warnings):
        return desired
    blocked = {
        secret: Blocked(str(it), _remedy(it), scope=before.scope_of(secret, recorded))
        for secret, it in held
        for recorded in [at_risk.risks.get(secret, Risk()).layers]
    }
    return replace(
        desired,
        secrets={**desired.secrets, **blocked},
        problems=(*desired.problems, *(it for it in problems if not _has_problem(desired, it))),
        warnings=(*desired.warnings, *dict.fromkeys(it for it in warnings if it not in problems)),
    )


def _remedy(problem: Problem) -> str:
    if problem.message.startswith(HISTORY_FAILED):  # Nothing is wrong with the file itself.
        return "Fix that error of git's, and run again."
    if amended_path(problem.file or ""):
        return f"Give the Secret's new file that value, then delete {problem.file}."
    return f"Restore {problem.file}, or delete it if its Secrets are meant to go."


def _has_problem(desired: Desired, problem: Problem) -> bool:
    return any(it.file == problem.file for it in desired.problems)


def _suspects(catalog: Catalog, layers: Sequence[Layer], at_risk: AtRisk) -> dict[str, Shape]:
    """Returns the files to look up in history. The more is at stake, the more files it asks for."""
    versions, risks = catalog.versions, at_risk.risks
    changing = [secret for secret, risk in risks.items() if risk.layers]
    losing = {layer for risk in risks.values() for layer in risk.lost_layers}
    found: dict[str, Shape] = {}
    for layer in layers:
        contents = layer.contents
        if layer.path in losing:
            found |= versions.shapes(_candidates(contents))
            continue
        shapes = catalog.cached((Shape, contents), partial(incomplete_files, catalog, contents))
        if changing or at_risk is WITHOUT_CLUSTER:
            own = {path for secret in changing for path in _files_of(contents, secret.name)}
            found |= {path: it for path, it in (shapes | versions.shapes(own)).items() if it}
            key = (KUSTOMIZATION_NAMES, contents)
            found |= catalog.cached(key, partial(_above_unlisted_files, catalog, contents))
        else:
            found |= {path: it for path, it in shapes.items() if it >= Shape.STUB}
    return found


def _candidates(contents: Contents) -> frozenset[str]:
    """Argo CD skips a file that no longer looks like a manifest, so skipped ones count too."""
    return contents.reached.union(it for it in contents.unread if it.endswith(EXTENSIONS))


def incomplete_files(catalog: Catalog, contents: Contents) -> dict[str, Shape]:
    """A file that gave a Secret values is left out, so that most files are read only once."""
    with_values = {it.file for it in contents.definitions if it.data and not it.other_files}
    shapes = catalog.versions.shapes(_candidates(contents) - with_values)
    return {path: shape for path, shape in shapes.items() if shape}


def _above_unlisted_files(catalog: Catalog, contents: Contents) -> dict[str, Shape]:
    """Returns the kustomizations that may have lost the line that named a patch beside them."""
    return catalog.versions.shapes(
        [
            path
            for path in contents.reached
            if path.endswith(KUSTOMIZATION_NAMES)
            and any(
                it not in contents.reached and it.endswith((*EXTENSIONS, ".env"))
                for it in catalog.files.below(path.rpartition("/")[0])
            )
        ]
    )


def _files_of(contents: Contents, name: str) -> set[str]:
    return {path for it in contents.by_name.get(name, ()) for path in (it.file, *it.other_files)}


def _differing(before: Desired, now: Desired) -> Iterator[SecretId]:
    duplicates = {it.secret for it in before.problems if it.code is Code.DUPLICATE}
    for secret in sorted(before.secrets.keys() | now.secrets.keys()):
        old, new = before.secrets.get(secret), now.secrets.get(secret)
        if isinstance(old, Wanted) and isinstance(new, Wanted):
            old = replace(old, layers=new.layers, objects=new.objects)
        # A Secret that another file has taken over is defined twice in `before`.
        is_moved = secret.name in duplicates and isinstance(old, Blocked) and new is not None
        is_left_alone = isinstance(old, Blocked) and old.left_alone
        if not (same_content(old, new) or is_moved or is_left_alone):
            yield secret


def _file_behind(
    secret: SecretId, earlier: Catalog, layers: Sequence[Layer], damaged: Mapping[str, str]
) -> str:
    """Returns the damaged file that most likely shaped the Secret."""
    paths = {path for contents in earlier.contents() for path in _files_of(contents, secret.name)}
    paths.update(path for layer in layers for path in _files_of(layer.contents, secret.name))
    # Failing that, it is a kustomization or an object above the Secret's own files.
    folders = [path.rpartition("/")[0] for path in paths]
    return max(
        sorted(damaged),
        key=lambda it: (it in paths, any(at.startswith(it.rpartition("/")[0]) for at in folders)),
    )


def _damaged(path: str, shape: Shape) -> Problem:
    cause = "was emptied" if shape is Shape.BLANK else "was cut short"
    if shape is Shape.COMPLETE and not path.endswith(KUSTOMIZATION_NAMES):
        cause += " or overwritten"
    remedy = "delete it"
    if shape is not Shape.BLANK:
        remedy = "edit it in any other way that leaves it valid, or delete it"
    if shape is not Shape.BLANK and path.endswith(KUSTOMIZATION_NAMES):
        remedy = "delete the files that its lost lines named, or edit it in any other way"
    message = (
        f"it {cause}, so the Secrets that it defined are held; restore it from git's history or, "
        f"if this is intended, {remedy}"
    )
    return Problem(path, message, Code.EMPTY)


def _held_without_history(
    layers: Sequence[Layer],
    shapes: Mapping[str, Shape],
    pasts: Mapping[str, Past],
    risks: Mapping[SecretId, Risk],
) -> Iterator[tuple[SecretId, Problem]]:
    for layer in layers if risks else ():
        paths = sorted(_candidates(layer.contents).intersection(pasts))
        unknown = {it for it in paths if pasts[it].is_unknown and shapes[it] >= Shape.VALUELESS}
        any_secret = [it for it in sorted(unknown) if shapes[it] >= Shape.STUB]
        failed = next((it for it in paths if pasts[it].error), None)
        # After a force-push, history may not show that a file named after a Secret once held it.
        blank = {stem(it): it for it in paths if shapes[it] is Shape.BLANK and not pasts[it].intact}
        for secret, risk in risks.items():
            if layer.path not in risk.layers:
                continue
            own = sorted(_files_of(layer.contents, secret.name) & unknown)
            found = [it for it in own if risk.loses_keys or shapes[it] >= Shape.STUB]
            if layer.path in risk.lost_layers:
                found += [*filter(None, [blank.get(secret.name)]), *any_secret[:1]]
                if failed:
                    message = f"{HISTORY_FAILED}: {pasts[failed].error}"
                    yield secret, Problem(failed, message)
            if found:
                yield secret, Problem(found[0], _NO_HISTORY, Code.EMPTY)


def _held_by_stubs(
    catalog: Catalog, layers: Sequence[Layer], risks: Mapping[SecretId, Risk]
) -> Iterator[tuple[SecretId, Problem]]:
    for layer in layers if risks else ():
        contents = layer.contents
        losing = [
            secret
            for secret, risk in risks.items()
            if layer.path in (risk.layers if risk.loses_keys else risk.lost_layers)
        ]
        if not losing:
            continue
        shapes = catalog.cached((Shape, contents), partial(incomplete_files, catalog, contents))
        find = partial(replaced_by_stubs, catalog, contents, shapes)
        for found in catalog.cached((replaced_by_stubs, contents), find):
            for secret in losing:
                # If another file of the layer defines it, it has moved there.
                files = _files_of(contents, secret.name)
                has_moved = layer.path not in risks[secret].lost_layers and (
                    found.problem.file not in files
                )
                if not has_moved and found.may_define(secret, risks[secret].objects, layer):
                    yield secret, found.problem


def _held_by_duplicates(
    desired: Desired, catalog: Catalog, layers: Sequence[Layer], risks: Mapping[SecretId, Risk]
) -> Iterator[tuple[SecretId, Problem]]:
    """`cp` or `sops encrypt A > B` with the wrong target leaves one Secret twice, and one gone."""
    names = {it.secret for it in desired.problems if it.code is Code.DUPLICATE and it.secret}
    message = (
        "it no longer defines the Secret {}, and repeats another file's Secret, so it may have "
        "been overwritten; restore it from git's history, or remove the duplicate"
    )
    for layer in layers if names else ():
        if not (losing := [it for it, risk in risks.items() if layer.path in risk.lost_layers]):
            continue
        paths = frozenset(path for name in names for path in _files_of(layer.contents, name))
        find = partial(catalog.versions.overwritten_names, paths)
        for path, earlier in sorted(catalog.cached((Code.DUPLICATE, paths), find).items()):
            for secret in losing:
                if secret.name in earlier:
                    yield secret, Problem(path, message.format(secret.name))


def _held_by_unread(
    catalog: Catalog, layers: Sequence[Layer], risks: Mapping[SecretId, Risk]
) -> Iterator[tuple[SecretId, Problem]]:
    for layer in layers if risks else ():
        lost = [secret for secret, risk in risks.items() if layer.path in risk.lost_layers]
        new = [
            secret
            for secret, risk in risks.items()
            if not risk.layers
            and secret.name not in layer.contents.by_name
            and layer.scope.covers(secret.namespace)
        ]
        if not (lost or new):
            continue
        read = partial(unread_secrets, catalog, layer.contents, is_losing=bool(lost))
        for found in catalog.cached((layer.contents, bool(lost)), read):
            for secret in lost + new if found.holds_creation else lost:
                if found.may_define(secret, risks[secret].objects, layer):
                    yield secret, found.problem
