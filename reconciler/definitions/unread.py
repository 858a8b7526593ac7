"""Finds Secrets in the files that a layer skips: by their extension, or by an ignore rule."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

from reconciler import sops
from reconciler.definitions import detect
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Claim, Contents
from reconciler.definitions.ignored import is_kustomization
from reconciler.definitions.renames import stem
from reconciler.definitions.truncation import Shape, is_blank_on_purpose, shape_of
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretId

_PURPOSE = "unread Secrets"
_MISNAMED = "its name does not end in .yaml, .yml or .json; rename it"
_IGNORED = (
    "`source.ignore`, .gitignore, or Flux's or Argo CD's choice of files leaves it out; "
    "change that rule"
)
_NOT_FOUND = "this kustomization is not read under its name; rename or delete it"
_KUSTOMIZATION = re.compile(r"^apiVersion: *+[\"']?kustomize\.config\.k8s\.io/", re.MULTILINE)
_WRAPPED = frozenset(["enc", "encrypted", "sops", "gpg", "asc", "age", "gz", "xz", "zip"])
_FOLLOWED_GROUPS = ("kustomize.toolkit.fluxcd.io/", "argoproj.io/")


class UnreadSecrets(NamedTuple):
    problem: Problem
    claims: tuple[Claim, ...] | None  # None: it may define any Secret.
    objects: frozenset[tuple[str, str]] = frozenset()  # Flux's and Argo CD's, by kind and name.
    holds_creation: bool = False  # Without it, a new Secret would get an earlier layer's values.

    def may_define(self, secret: SecretId, delivered_by: tuple[str, ...], layer: Layer) -> bool:
        followed = layer.contents.objects
        for title in delivered_by:
            kind, _, name = title.partition(" ")
            if title not in followed and (kind, name.rpartition("/")[2]) in self.objects:
                return True
        may_move = bool(followed or layer.namespace)
        return self.claims is None or any(
            it.name == secret.name
            and (may_move or it.anywhere or it.namespace in (None, secret.namespace))
            for it in self.claims
        )


def unread_secrets(catalog: Catalog, contents: Contents, *, is_losing: bool) -> list[UnreadSecrets]:
    """`is_losing`: a live Secret is to leave this layer, which is worth a slower search."""
    files, plaintext = catalog.files, catalog.settings.allow_plaintext
    paths = [it for it in contents.unread if it not in contents.reached]
    for path, raw in files.each([it for it in paths if files.recall(it, _PURPOSE) is None]):
        misnamed = not path.lower().endswith(detect.EXTENSIONS)
        files.remember(path, _PURPOSE, _read(path, raw, misnamed, plaintext) or ())
    found = [cast(UnreadSecrets | None, files.recall(path, _PURPOSE)) for path in paths]
    for path in paths:
        if is_kustomization(path) and path.rpartition("/")[0] in contents.folders:
            found.append(UnreadSecrets(Problem(path, _NOT_FOUND), None))
    if is_losing:
        found += _damaged_successors(catalog, contents, paths)
        found += _misnamed_kustomizations(catalog, contents)
    if is_losing and contents.folders:
        prefixes = tuple(f"{folder}/".lstrip("/") for folder in contents.folders)
        ignored = files.snapshot.read_ignored(prefixes)
        found += (_read(path, raw, False, plaintext) for path, raw in ignored)
    return list(filter(None, found))


def _damaged_successors(
    catalog: Catalog, contents: Contents, unread: list[str]
) -> Iterator[UnreadSecrets]:
    """A db.yaml.enc that cannot be read may define whatever the deleted db.yaml did."""
    shapes = catalog.versions.shapes(contents.reached)
    paths = [path for path, shape in sorted(shapes.items()) if shape is Shape.BLANK]
    damaged = [path for path, raw in catalog.files.each(unread) if _is_damaged(path, raw)]
    earlier = catalog.versions.replaced_by([it for it in paths + damaged if stem(it)])
    message = (
        "it is empty or cannot be read, and may be meant to replace a deleted file of nearly the "
        "same name; restore that file, or delete this one if its Secrets are meant to go"
    )
    for path in paths + damaged:
        problem = Problem(path, message)
        if path in earlier and (found := _read("", earlier[path], False, True)):
            yield found._replace(problem=problem)
        elif path in damaged:
            yield UnreadSecrets(problem, (Claim(stem(path), None),))


def replaced_by_stubs(
    catalog: Catalog, contents: Contents, shapes: Mapping[str, Shape]
) -> list[UnreadSecrets]:
    """A new file with no values may be meant to hold what the same commit deleted."""
    stubs = [path for path, shape in shapes.items() if shape >= Shape.STUB]
    wrapped = [it for it in contents.unread if it.rpartition(".")[2] in _WRAPPED]
    stubs += (it for it, shape in catalog.versions.shapes(wrapped).items() if shape >= Shape.STUB)
    message = (
        "it is empty or incomplete, and may be meant to replace {}, which the same commit deleted; "
        "restore that file, or delete this one if its Secrets are meant to go"
    )
    found = []
    deleted_for = catalog.versions.deleted_for(stubs, through_renames=True)
    texts = {path: detect.loose_text(raw) for path, raw in catalog.files.each(list(deleted_for))}
    for path in sorted(deleted_for):
        deleted = deleted_for[path]
        if is_blank_on_purpose(texts.get(path, "")):  # It still counts if it was empty at first.
            blob = catalog.snapshot.entries[path].blob
            deleted = [it for it in deleted if it.successor != blob or stem(it.path) == stem(path)]
        own = {it.name for it in contents.definitions if it.file == path}
        contents_of = catalog.snapshot.read_blobs({it.blob for it in deleted}) if deleted else {}
        for file in deleted:
            raw = contents_of[file.blob]
            if isinstance(raw, bytes) and (old := _read("", raw, False, True)):
                if own:  # It is a placeholder, unless it has the name of a Secret that had values.
                    claims = tuple(it for it in old.claims or () if it.name in own)
                    old = UnreadSecrets(old.problem, claims)
                found.append(old._replace(problem=Problem(path, message.format(file.path))))
    return found


def _misnamed_kustomizations(catalog: Catalog, contents: Contents) -> Iterator[UnreadSecrets]:
    """Without its kustomization, a folder is read as plain files, and brings in no others."""
    paths = [
        path
        for path in sorted(contents.reached - contents.secret_files)
        if path.rpartition("/")[0] in contents.folders and not is_kustomization(path)
    ]
    for path, raw in catalog.files.each(paths):
        if _KUSTOMIZATION.search(detect.loose_text(raw)):
            yield UnreadSecrets(Problem(path, _NOT_FOUND), None)


def _is_damaged(path: str, raw: bytes) -> bool:
    suffixes = set(path.rpartition("/")[2].lower().split(".")[1:]) - {"yaml", "yml", "json"}
    text = detect.loose_text(raw)
    return (
        bool(suffixes and suffixes <= _WRAPPED)
        or shape_of(text) >= Shape.STUB
        or (detect.ENVELOPE in text and detect.text_shows_secret(text))
    )


def _read(path: str, raw: bytes, misnamed: bool, allow_plaintext: bool) -> UnreadSecrets | None:
    text = detect.loose_text(raw)
    # sops encrypts a file such as db.yaml.enc as one piece, which hides what it holds.
    is_opaque = detect.ENVELOPE in text and any(
        f"{it}." in path.rpartition("/")[2] for it in detect.EXTENSIONS
    )
    if not (
        is_opaque or detect.text_shows_secret(text) or any(it in text for it in _FOLLOWED_GROUPS)
    ):
        return None
    message = (
        f"it may define Secrets, but is not read, because {_MISNAMED if misnamed else _IGNORED}, "
        "or delete the file if its Secrets are meant to go"
    )
    try:
        file = sops.parse(path, raw, "json" if text.lstrip().startswith("{") else "yaml")
    except Unreadable:
        # Otherwise it is a template, or a page with an example.
        return UnreadSecrets(Problem(path, message), None) if is_opaque else None
    documents = file.visible()
    claims = [
        detect.claim_of(body)
        for body in detect.secrets_among(documents)
        # An example or a decrypted copy could not be a definition.
        if file.encrypted or allow_plaintext or not any(map(body.get, detect.SECTIONS))
    ]
    named = tuple(filter(None, claims))
    objects = frozenset(
        (str(body.get("kind")), str(metadata.get("name")))
        for body in detect.manifests(documents)
        if str(body.get("apiVersion")).startswith(_FOLLOWED_GROUPS)
        and isinstance(metadata := body.get("metadata"), dict)
    )
    is_one_piece = is_opaque and not any("kind" in it for it in detect.manifests(documents))
    if is_one_piece or (file.encrypted and not all(claims)):
        return UnreadSecrets(Problem(path, message), None)
    return UnreadSecrets(Problem(path, message), named, objects, misnamed and file.encrypted)
