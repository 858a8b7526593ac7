"""Creates the file of a new Secret, or of a generator's new key. It needs only public keys."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from reconciler.definitions.amendments.change import Slot
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.files import join
from reconciler.definitions.ignored import is_kustomization
from reconciler.model.identity import SecretId
from reconciler.sops import rules
from reconciler.sops.editor import Editor
from reconciler.sops.leaves import Encrypted, InClear
from reconciler.sops.selection import read_selection
from reconciler.tasks.edit.file_edits import Change, Edit, encrypts_below, section_for
from reconciler.tasks.edit.generators import Generator, kustomization_in, with_manifest
from reconciler.tasks.edit.places import Folder
from reconciler.tasks.edit.writes import Refused, Write, about

# Creation rules often go by the end of a file's name.
ENDINGS = (".yaml", ".sops.yaml", ".enc.yaml", ".secret.yaml", ".yml", ".sops.yml", ".enc.yml")
_VALUE_ENDINGS = (".enc", ".encrypted", ".sops", ".bin")


def new_secret(
    catalog: Catalog, top: Path, folder: Folder, secret: SecretId, change: Change, kind: str | None
) -> Edit:
    kustomization = _kustomization_for(catalog, folder)
    stems = [join(folder.path, secret.name), join(folder.path, f"{secret.name}.{secret.namespace}")]
    if not kustomization and not folder.is_followed and folder.path == folder.layer:
        stems.insert(0, join(folder.path, secret.namespace, secret.name))
    path, rule = _free_path(catalog, top, (stem + it for it in ENDINGS for stem in stems))
    selection = read_selection(rule.options)
    section = section_for(
        change,
        {},
        lambda it: encrypts_below(selection, it, change.key),
        is_followed=folder.is_followed,
    )
    with about(path):
        editor = Editor.create(path, "yaml", rule, catalog.files.decryptor.gnupg_home)
        editor.documents[0] = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret.name, "namespace": secret.namespace},
            **({"type": kind} if kind else {}),
            section: {
                change.key: Slot(change.key, section=section).encrypted(change.content or b"")
            },
        }
        writes = [Write(path, _saved(editor))]
    if kustomization:
        writes.append(with_manifest(catalog.snapshot, kustomization, path))
    return Edit(path, writes)


def new_value_file(catalog: Catalog, top: Path, generator: Generator, change: Change) -> Edit:
    stem = join(posixpath.dirname(generator.file), f"{generator.name}.{change.key.lstrip('.')}")
    path, rule = _free_path(catalog, top, (stem + ending for ending in _VALUE_ENDINGS))
    with about(path):
        editor = Editor.create(path, "binary", rule, catalog.files.decryptor.gnupg_home)
        editor.documents[0] = {"data": Encrypted(change.content or b"")}
        written = Write(path, _saved(editor))
    return Edit(path, [written, generator.with_file(catalog.snapshot, change.key, path)])


def _saved(editor: Editor) -> bytes:
    try:
        return editor.save()
    except InClear as error:
        raise InClear(
            f"{error}; give the rule `encrypted_regex: ^(data|stringData)$` in .sops.yaml"
        ) from None


def _free_path(catalog: Catalog, top: Path, paths: Iterable[str]) -> tuple[str, rules.Rule]:
    """Returns the first path that is not taken, and for which .sops.yaml has a rule."""
    refusals = []
    for path in paths:
        if path in catalog.snapshot.entries or is_kustomization(path):
            refusals.append(f"{path} is taken; choose another folder with --layer")
            continue
        with about(path):
            try:
                return path, rules.find(top / path)[1]
            except rules.NoRule as error:
                refusals.append(f"{path}: {error}")
    raise Refused(refusals[0])


def _kustomization_for(catalog: Catalog, folder: Folder) -> str | None:
    """Returns the nearest kustomization at or above the folder, up to the top of its layer."""
    path, snapshot = folder.path, catalog.snapshot
    if not folder.is_followed and not kustomization_in(snapshot, folder.layer):
        return None
    while not (found := kustomization_in(snapshot, path)) and path not in ("", folder.layer):
        path = posixpath.dirname(path)
    return found
