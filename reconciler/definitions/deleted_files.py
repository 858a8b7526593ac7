"""Holds the Secrets that are still in git, but depended on a file that is no longer read."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.earlier import earlier, newest_changes
from reconciler.definitions.files import join
from reconciler.definitions.renames import stem
from reconciler.definitions.versions import HISTORY_FAILED, Deleted
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.snapshot import HistoryEnds
from reconciler.model.wanted import Desired, Risk, Wanted

_DELETED = (
    "it was deleted, but the files of the Secrets and patches that it brought in are still there; "
    "restore it and, if they are meant to go, remove their entries from it first"
)
_RENAMED = (
    "its ConfigMap supplies variables, but is not read under this name; rename it, or delete it "
    "if the variables are meant to go"
)
# A JSON patch of values, or an encrypted file that may be one or may feed a generator.
_SHAPES_VALUES = re.compile(rb"/(?:data|stringData)\b|ENC\[AES256_GCM")
_CONFIG_MAP = re.compile(rb"""kind["']?: *+["']?ConfigMap""")
_MISNAMED = re.compile(r"\.(?:ya?ml|json)[^/]{1,20}\Z")

_Compose = Callable[[Catalog], Desired]


def held_by_deleted_files(
    desired: Desired,
    catalog: Catalog,
    layers: Sequence[Layer],
    risks: Mapping[SecretId, Risk],
    compose: _Compose,
) -> Iterator[tuple[SecretId, Problem]]:
    for layer in layers if risks else ():
        contents = layer.contents
        own = {secret: risk for secret, risk in risks.items() if layer.path in risk.layers}
        is_losing = any(layer.path in it.lost_layers or it.loses_keys for it in own.values())
        if own and contents.folders and (is_losing or _may_have_had_patches(catalog, contents)):
            find = partial(_deleted_kustomizations, catalog, contents)
            for file in catalog.cached((_DELETED, contents), find):
                try:
                    held = list(_shaped_by(file, layer, own, desired, catalog, compose))
                except HistoryEnds as end:
                    problem = Problem(file.path, f"{HISTORY_FAILED}: {end}")
                    yield from ((it, problem) for it in sorted(own))
                else:
                    yield from ((it, Problem(file.path, _DELETED)) for it in held)
        if contents.objects:
            find_renamed = partial(_renamed_config_maps, catalog, contents)
            for path, file in catalog.cached((_RENAMED, contents), find_renamed):
                restored = compose(catalog.restored({file.path: file.blob}))
                for secret in risks:
                    old = _digests(restored, secret)
                    if old is not None and old != _digests(desired, secret):
                        yield secret, Problem(path, _RENAMED)


def _shaped_by(
    kustomization: Deleted,
    layer: Layer,
    risks: Mapping[SecretId, Risk],
    desired: Desired,
    catalog: Catalog,
    compose: _Compose,
) -> Iterator[SecretId]:
    """Yields the Secrets that lost their layer or a value in the commit that deleted it."""
    old, new = earlier(catalog, kustomization.age + 1), earlier(catalog, kustomization.age)
    before, after = compose(old), compose(new)
    # These had a file of their own afterwards, and someone has removed that too.
    later = newest_changes(catalog, kustomization.age)
    removed = catalog.versions.removals({it.name for it in risks}, later)

    def is_left_behind(path: str) -> bool:
        was = old.snapshot.entries.get(path)
        return path in catalog.snapshot.entries and was == new.snapshot.entries.get(path)

    for secret, risk in sorted(risks.items()):
        wanted, then = before.secrets.get(secret), after.secrets.get(secret)
        if not isinstance(wanted, Wanted) or layer.path not in wanted.layers:
            continue
        definitions = [
            it
            for contents in old.contents()
            if kustomization.path in contents.reached
            for it in contents.by_name.get(secret.name, ())
        ]
        if layer.path in risk.lost_layers:
            files = {path for it in definitions for path in (it.file, *it.other_files)}
            files.discard(kustomization.path)
            had_left = not (isinstance(then, Wanted) and layer.path in then.layers)
            is_intended = secret.name in removed or (files and not any(map(is_left_behind, files)))
            if had_left and not is_intended:
                yield secret
            continue
        fallback, now = _digests(after, secret) or {}, _digests(desired, secret) or {}
        keys = [
            key
            for key, value in wanted.data.items()
            if value.digest not in (fallback.get(key), now.get(key))
            and now.get(key) != risk.digests.get(key)
            # Otherwise both the cluster and git have long moved on.
            and (risk.digests.get(key) == value.digest or now.get(key) == fallback.get(key))
        ]
        files = {it.file_of(key) for it in definitions for key in keys if key in it.data}
        if kustomization.path in files or any(map(is_left_behind, files)):
            yield secret


def _digests(desired: Desired, secret: SecretId) -> dict[str, bytes] | None:
    wanted = desired.secrets.get(secret)
    if not isinstance(wanted, Wanted):
        return None
    return {key: value.digest for key, value in wanted.data.items()}


def _may_have_had_patches(catalog: Catalog, contents: Contents) -> bool:
    """Spares an ordinary change of a value the search through history."""

    def has_leftovers() -> bool:
        folders = tuple(f"{it}/".lstrip("/") for it in contents.folders)
        idle = contents.reached.union(contents.unread) - contents.secret_files
        paths = [it for it in idle if it.startswith(folders) and not it.endswith(".amend.ini")]
        return bool(_containing(catalog, paths, _SHAPES_VALUES))

    key = (_SHAPES_VALUES, contents)
    return catalog.settings.allow_plaintext or catalog.cached(key, has_leftovers)


def _containing(catalog: Catalog, paths: Iterable[str], pattern: re.Pattern[bytes]) -> list[str]:
    files, paths = catalog.files, sorted(paths)
    for path, raw in files.each([it for it in paths if files.recall(it, pattern) is None]):
        files.remember(path, pattern, pattern.search(raw) is not None)
    return [it for it in paths if files.recall(it, pattern)]


def _deleted_kustomizations(catalog: Catalog, contents: Contents) -> list[Deleted]:
    paths = [join(folder, KUSTOMIZATION_NAMES[0]) for folder in contents.folders]
    found = catalog.versions.predecessors(paths).values()
    return [it for it in found if it.path.endswith(KUSTOMIZATION_NAMES)]


def _renamed_config_maps(catalog: Catalog, contents: Contents) -> list[tuple[str, Deleted]]:
    """Returns the skipped, misnamed or unlisted files that took the place of a ConfigMap's."""
    versions, skipped = catalog.versions, set(contents.unread)
    listing = {posixpath.dirname(it) for it in contents.reached if it.endswith(KUSTOMIZATION_NAMES)}
    unread = (
        it
        for it in catalog.snapshot.entries.keys() - contents.reached
        if it in skipped or _MISNAMED.search(it) or it.rpartition("/")[0] in listing
    )
    paths = _containing(catalog, filter(stem, unread), _CONFIG_MAP)
    found = set(versions.predecessors(skipped.intersection(paths)).items())
    replaced = [(path, it) for path, each in versions.deleted_for(paths).items() for it in each]
    old = catalog.snapshot.read_blobs({it.blob for _, it in replaced}) if replaced else {}
    found.update(
        (path, it)
        for path, it in replaced
        if isinstance(raw := old[it.blob], bytes) and _CONFIG_MAP.search(raw)
    )
    return sorted(found)
