"""Finds Secrets in the files that a layer skips: by their extension, or by an ignore rule."""

from typing import NamedTuple, cast

from reconciler import sops
from reconciler.definitions import detect
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Claim, Contents
from reconciler.definitions.ignored import is_kustomization
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretId

_PURPOSE = "unread Secrets"
_MISNAMED = "its name does not end in .yaml, .yml or .json; rename it"
_IGNORED = (
    "`source.ignore`, .gitignore, or Flux's or Argo CD's choice of files leaves it out; "
    "change that rule"
)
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


def unread_secrets(
    catalog: Catalog, contents: Contents, *, with_ignored: bool
) -> list[UnreadSecrets]:
    files, plaintext = catalog.files, catalog.settings.allow_plaintext
    paths = [it for it in contents.unread if it not in contents.reached]
    for path, raw in files.each([it for it in paths if files.recall(it, _PURPOSE) is None]):
        misnamed = not path.lower().endswith(detect.EXTENSIONS)
        files.remember(path, _PURPOSE, _read(path, raw, misnamed, plaintext) or ())
    found = [cast(UnreadSecrets | None, files.recall(path, _PURPOSE)) for path in paths]
    for path in paths:
        if is_kustomization(path) and path.rpartition("/")[0] in contents.folders:
            message = "this kustomization is not read under its name; rename or delete it"
            found.append(UnreadSecrets(Problem(path, message), None))
    if with_ignored and contents.folders:
        prefixes = tuple(f"{folder}/".lstrip("/") for folder in contents.folders)
        ignored = files.snapshot.read_ignored(prefixes)
        found += (_read(path, raw, False, plaintext) for path, raw in ignored)
    return list(filter(None, found))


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
