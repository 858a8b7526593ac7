"""Writes live Secrets to new encrypted files. Plaintext goes only to sops, through a pipe."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from reconciler import sops
from reconciler.cluster import secrets
from reconciler.cluster.api import Api
from reconciler.cluster.errors import ClusterError, explain
from reconciler.config.fleet import LayerSettings
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.contents import KUSTOMIZATION_NAMES
from reconciler.definitions.contents import Document as Manifest
from reconciler.definitions.files import join
from reconciler.definitions.manifest import define
from reconciler.definitions.placement import ClusterLayers, may_hide
from reconciler.engine.fleet import Cluster
from reconciler.model.errors import ConfigError, Unreadable
from reconciler.model.identity import SecretId, is_label_value
from reconciler.model.marks import PREFIX
from reconciler.model.target import Namespace, Target
from reconciler.model.value import Ciphertext
from reconciler.report.document import VERSION, Document
from reconciler.report.outline import Fact, Outline
from reconciler.sops.encryption import NoRule
from reconciler.tasks import assumed_clusters, coverage
from reconciler.tasks.coverage import PLACEHOLDER
from reconciler.tasks.edit.new_files import ENDINGS
from reconciler.tasks.importing.export import Export, export


@dataclass(slots=True)
class Outcome:
    namespace: str
    name: str
    file: str | None = None  # None: it was refused, for `reason`.
    reason: str | None = None
    keys: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Importer:
    def __init__(self, catalog: Catalog, root: Path, cluster: Cluster, into: str | None) -> None:
        """`root` is the folder that layer paths start from, and `into` a folder below it."""
        self._catalog, self._settings = catalog, catalog.settings
        self._root, self._member, self._into = root.resolve(), cluster, into
        self._target = target = cluster.target
        self._entries = [
            it
            for it in self._settings.layers
            if not it.follow and (not it.clusters or it.clusters.matches(target.labels))
        ]
        if into is not None:
            self._entries = [
                it for it in self._entries if f"{into}/".startswith(_as_prefix(self._path(it)))
            ]
        if not self._entries:
            holding = "" if into is None else f" holds {into or '.'} and"
            raise ConfigError(
                f"no layer without `follow`{holding} reaches {target.name}; "
                "check --into and `layers`"
            )

    def take(self, wanted: Sequence[SecretId]) -> list[Outcome]:
        outcomes = []
        with closing(self._member.connect(self._settings.request_timeout, lambda: False)) as api:
            for secret in dict.fromkeys(wanted):
                outcomes.append(outcome := Outcome(*secret))
                try:
                    self._take(api, secret, outcome)
                except ClusterError as error:
                    outcome.reason = f"it cannot be read: {explain(error)}"
                except Unreadable as error:
                    outcome.reason = str(error)
        return outcomes

    def _take(self, api: Api, secret: SecretId, outcome: Outcome) -> None:
        name = self._target.name
        self._require_undefined(secret)
        entry = self._layer_for(secret)
        shared = _is_shared(self._settings, entry, self._target)
        if shared and not is_label_value(name):
            raise Unreadable(f"no selector can name {name}; give it a {PLACEHOLDER} layer")
        found = secrets.fetch(api, secret)
        if not found:
            raise Unreadable(f"it does not exist on {name}; check the name and --cluster")
        confinement = {f"{PREFIX}clusters": f"name={name}"} if shared else {}
        exported = export(found, self._settings.name, confinement)
        folder = self._path(entry) if self._into is None else self._into
        stem = join(folder, secret.namespace, f"{secret.name}.{name}" if shared else secret.name)
        decryptor = self._catalog.files_of(entry).decryptor
        path, content = self._encrypted(exported, stem, decryptor, outcome.warnings)
        self._create(path, content)
        outcome.file, outcome.keys = self._shown(path), sorted(exported.contents)
        outcome.warnings += exported.remarks
        if shared:
            outcome.warnings.append(
                f"its layer can reach other clusters, so the annotation {PREFIX}clusters keeps it "
                f"to {name}; to share it, remove that with `sops edit`"
            )

    def _require_undefined(self, secret: SecretId) -> None:
        catalog, target = self._catalog, self._target
        if not target.covers(secret.namespace):
            raise Unreadable(f"it is outside the `namespaces` of {target.name}; add it there")
        namespaces = {secret.namespace: Namespace(None)}
        layering = ClusterLayers.of(catalog, target, namespaces, assume_labels=True)
        placed = layering.place(secret.name)
        if chain := placed.chains.get(secret.namespace):
            how = "may already reach it by fan-out" if chain[-1].fanned else "already defines it"
            raise Unreadable(f"{chain[-1].definition.file} {how}; edit that file with sops")
        if placed.unplaced or may_hide(catalog, target, secret.name):
            raise Unreadable("a file with a problem may define it; run `reconcile check`")
        if hidden := coverage.files_with_encrypted_names(
            layer.contents for layer in layering.layers
        ):
            raise Unreadable(
                f"{min(hidden)} may define it under an encrypted name; provide its key"
            )

    def _layer_for(self, secret: SecretId) -> LayerSettings:
        """Returns the last layer that fits, preferring plain ones, then this cluster's own."""
        fitting = [it for it in self._entries if it.namespace in (None, secret.namespace)]
        if not fitting:
            raise Unreadable("the layer's `namespace` would move it; choose another with --into")
        if not (fitting := [it for it in fitting if it.scope.covers(secret.namespace)]):
            raise Unreadable("it is outside the layer's `namespaces`; choose another with --into")
        return min(
            reversed(fitting),
            key=lambda it: (
                coverage.is_kustomized(self._catalog, self._path(it)),
                _is_shared(self._settings, it, self._target),
            ),
        )

    def _encrypted(
        self, exported: Export, stem: str, decryptor: sops.Decryptor, warnings: list[str]
    ) -> tuple[str, bytes]:
        plain = define([Manifest(stem, exported.manifest(readable=False))], allow_plaintext=True)
        for fault in plain.faults:
            raise Unreadable(f"it cannot be a definition: {fault.problem.message}")
        refusals = []
        for path in (stem + ending for ending in ENDINGS):
            if path.rpartition("/")[2] in KUSTOMIZATION_NAMES:
                continue
            try:
                return path, self._sealed(exported, path, decryptor, warnings)
            except NoRule as error:
                refusals.append(f"{self._shown(path)}: {error}")
        raise Unreadable(refusals[0])

    def _sealed(
        self, exported: Export, path: str, decryptor: sops.Decryptor, warnings: list[str]
    ) -> bytes:
        for readable in (True, False):  # The rule may cover only `data`.
            manifest = exported.manifest(readable=readable)
            content = sops.encrypt(json.dumps(manifest).encode(), self._root / path, "json")
            file = sops.parse(path, content)
            if not (exposed := sorted(_in_clear(file))):
                break
        else:
            raise Unreadable(
                f"the rule for {self._shown(path)} would leave {', '.join(exposed)} in clear; "
                "give it `encrypted_regex: ^(data|stringData)$` in .sops.yaml"
            )
        (documents,) = decryptor.documents([file])
        if isinstance(documents, sops.NoKey):
            warnings.append("no available key decrypts the new file, so it was not verified")
        elif documents != [manifest]:
            raise Unreadable("sops does not give it back unchanged; write its definition by hand")
        return content

    def _create(self, path: str, content: bytes) -> None:
        file, shown = self._root / path, self._shown(path)
        if not file.parent.resolve().is_relative_to(self._root):
            raise Unreadable(f"a link leads {shown} out of the repo; choose a folder with --into")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb", buffering=0) as stream:
                try:
                    if stream.write(content) < len(content):
                        raise OSError(0, "the disk is full")
                except BaseException:
                    file.unlink()  # Half a file would hold every deletion.
                    raise
        except OSError as error:
            raise Unreadable(
                f"{shown} cannot be created ({error.strerror}); choose a folder with --into"
            ) from None

    def _path(self, entry: LayerSettings) -> str:
        return entry.path.replace(PLACEHOLDER, self._target.name)

    def _shown(self, path: str) -> str:
        return join(self._catalog.snapshot.root, path)


def warn_of_unread(outcomes: Sequence[Outcome], afterwards: Catalog, target: Target) -> None:
    reached = {path for layer in afterwards.layers_for(target) for path in layer.contents.reached}
    for outcome in outcomes:
        if outcome.file and outcome.file not in afterwards.snapshot.entries:
            outcome.warnings.append("git or `source.ignore` ignores the file; change that rule")
        elif outcome.file and outcome.file not in reached:
            outcome.warnings.append(
                "no layer reads the file yet; list it in the kustomization, unless that would "
                "give it another namespace or name"
            )


def to_document(outcomes: Sequence[Outcome], cluster: str) -> Document:
    return {"version": VERSION, "cluster": cluster, "secrets": list(map(asdict, outcomes))}


def to_outline(outcomes: Sequence[Outcome], place: str) -> Outline:
    facts = [
        Fact(
            "Imported",
            f"{it.namespace}/{it.name} to {it.file}",
            [Fact("Warning", warning) for warning in it.warnings],
        )
        if it.file
        else Fact("Problem", f"{it.namespace}/{it.name} was not imported: {it.reason}")
        for it in outcomes
    ]
    advice = f"commit the new files in {place}; `reconcile --once` then previews their adoption"
    return [facts, [Fact("Next", advice)] if any(it.file for it in outcomes) else []]


def _as_prefix(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _is_shared(settings: Settings, entry: LayerSettings, target: Target) -> bool:
    if PLACEHOLDER in entry.path or not settings.clusters:
        return False
    requirement = assumed_clusters.Requirement(None, (entry.clusters,) if entry.clusters else ())
    fleet = assumed_clusters.listed(settings) + assumed_clusters.hypothetical(
        settings, [requirement]
    )
    return any(it.target.name != target.name and requirement.met_by(it.target) for it in fleet)


def _in_clear(file: sops.SopsFile) -> Iterator[str]:
    for document in file.visible():
        for section in ("data", "stringData"):
            values = document.get(section, {}) if isinstance(document, dict) else {}
            yield from (key for key, it in values.items() if it and not isinstance(it, Ciphertext))
