"""`set` and `unset`. Each edit is first read back in memory, as a pass would read it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.definitions.catalog import Catalog, CatalogLoader
from reconciler.definitions.contents import Definition, Document
from reconciler.definitions.kustomize.dotenv import ksops_dialect, kustomize_dialect
from reconciler.definitions.manifest import define
from reconciler.definitions.merge import combine
from reconciler.definitions.placement import LayeredDefinition
from reconciler.definitions.validate import REQUIRED_KEYS, checked
from reconciler.model import limits
from reconciler.model.errors import Code, ConfigError, Unreadable
from reconciler.model.identity import SecretId, is_data_key, name_part
from reconciler.model.snapshot import Snapshot
from reconciler.model.value import SealedValue, Value
from reconciler.model.wanted import OPAQUE
from reconciler.report.wording import some
from reconciler.sops.datakeys import NoKey
from reconciler.sops.file import store_for
from reconciler.tasks import coverage
from reconciler.tasks.edit.file_edits import Change, Edit, FileEditor
from reconciler.tasks.edit.generators import Generator
from reconciler.tasks.edit.new_files import new_secret, new_value_file
from reconciler.tasks.edit.outcome import Outcome, effects_of
from reconciler.tasks.edit.places import Folder, Places, Source, chain_of, plain
from reconciler.tasks.edit.writes import Refused, Workspace, about, with_writes


class Request(NamedTuple):
    secret: SecretId
    change: Change
    clusters: Sequence[str] = ()
    layer: str | None = None
    type: str | None = None


def require_valid_key(key: str) -> None:
    if not is_data_key(key):
        raise ConfigError(
            f'"{name_part(key)}" is not a valid key; use up to 253 letters, digits, "-", "_" and '
            '".", and give the value on stdin'
        )


def edit(request: Request, loader: CatalogLoader, snapshot: Snapshot, place: Workspace) -> Outcome:
    """The loader must have optional keys. Raises before anything is written, if it must."""
    _require_valid_value(request.change)
    editing = _Editing(request, loader, snapshot, place)
    chosen, after = editing.choose()
    outcome = editing.outcome(chosen, after)
    place.write(snapshot, chosen.writes)
    return outcome


def _require_valid_value(change: Change) -> None:
    content = change.content or b""
    if len(content) > limits.SECRET_BYTES:
        raise Refused("the value is over Kubernetes' limit of 1 MiB for a Secret; split it")
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "new"}}
    values = {"data": {change.key: Value(content).reveal_base64()}}
    for fault in define([Document("", body | values)], allow_plaintext=True).faults:
        raise Refused(fault.problem.message.removeprefix("Secret new: data."))


class _Editing:
    def __init__(
        self, request: Request, loader: CatalogLoader, snapshot: Snapshot, workspace: Workspace
    ) -> None:
        self._request, self._secret, self._change = request, request.secret, request.change
        self._loader, self._snapshot, self._top = loader, snapshot, workspace.top
        self._before = loader.catalog(snapshot)
        self._places = Places(self._before, request.secret, request.clusters, request.layer)
        self._target = self._places.find(self._change.key, removing=self._change.content is None)
        self._is_unchanged = False

    def choose(self) -> tuple[Edit, Catalog]:
        """Returns the first edit that has the wanted result, and the repo as it would be."""
        if isinstance(self._target, Folder):
            return self._create(self._target)
        source, key = self._target, self._change.key
        self._require_type(source.part.definition)
        path, why = source.file_for(key), "a patch or a variable changes it afterwards"
        old = source.part.definition.data.get(key)
        with about(path):
            if source.gives(key) and self._change.content is not None and old == self._wanted():
                self._is_unchanged = True
                found = Edit(path, [])
                if self._before.files.amendments.of(path):
                    with suppress(NoKey):  # An empty value can be seen without one.
                        found = FileEditor(self._before, self._top, path).fold()
                return found, self._with(found)
            for attempt in self._attempts(source):
                after = self._with(attempt)
                if self._has_result(attempt, after, source):
                    return attempt, after
                problems = effects_of(self._before, after, self._places.chosen).problems
                if problem := next(iter(problems), None):
                    raise Refused(f"nothing was changed, because this would follow: {problem}")
        raise Refused(f"{path}: {key} of {self._secret} cannot be changed there: {why}; use sops")

    def outcome(self, chosen: Edit, after: Catalog) -> Outcome:
        secret, key, places = self._secret, self._change.key, self._places
        action = "unset" if self._change.content is None else "set"
        outcome = Outcome(*secret, key, "unchanged" if self._is_unchanged else action, chosen.file)
        outcome.amendment, outcome.folded = chosen.amendment, chosen.folded
        outcome.written = list(dict.fromkeys(it.path for it in chosen.writes if it.content))
        outcome.warnings += chosen.warnings
        if self._is_unchanged:
            return outcome
        if isinstance(self._target, Folder):
            outcome.created = not any(chain_of(self._before, it, secret) for it in places.fleet)
            outcome.warnings += self._doubts(chosen, after, is_new=outcome.created)
        if self._change.content == b"":
            outcome.warnings.append("the value is empty")  # As from `echo "$UNSET"`.
        effects = effects_of(self._before, after, places.fleet)
        missing: set[str] = set()
        for cluster in places.fleet:
            chain = chain_of(after, cluster, secret)
            if chain and (cluster in places.chosen or secret in effects.changed):
                missing |= self._missing_keys(chain)
            outcome.warnings += self._remarks(
                chain, chosen, cluster.title, cluster in places.chosen
            )
        for problem in effects.problems:
            if problem.code is not Code.NEEDS_KEY and not (
                missing and problem.secret == secret.name
            ):
                raise Refused(f"nothing was changed, because this would follow: {problem}")
        if missing:
            outcome.warnings.append(
                f"its type also needs {some(sorted(missing), 5)}; set that before you commit. "
                "Until then the Secret is not applied, and it holds deletions"
            )
        for changed, titles in effects.changed.items():
            if (changed.namespace, plain(changed.name)) == (secret.namespace, plain(secret.name)):
                outcome.clusters += titles
            else:
                outcome.others[str(changed)] = titles
        if not outcome.clusters:  # It is incomplete, or a fan-out reaches its namespace.
            chains = ((it.title, chain_of(after, it, secret)) for it in places.fleet)
            outcome.clusters = [title for title, it in chains if self._giver(it) == chosen.file]
        if self._request.clusters and set(outcome.clusters) - {it.title for it in places.chosen}:
            outcome.warnings.append(f"{chosen.file} is shared with clusters that you did not name")
        outcome.warnings += (str(it) for it in effects.warnings if not it.code)
        outcome.warnings = list(dict.fromkeys(outcome.warnings))
        return outcome

    def _doubts(self, chosen: Edit, after: Catalog, *, is_new: bool) -> Iterator[str]:
        """What suggests that a new file is a mistake."""
        secret = self._secret
        namespaces = {
            folder.layer.namespace or it.namespace or secret.namespace
            for folder in coverage.every_layer(self._before)
            for it in folder.layer.contents.by_name.get(secret.name, ())
        }
        if is_new and (others := sorted(namespaces - {secret.namespace})):
            yield (
                f"{secret} is new, and git has a Secret {secret.name} in {some(others, 5)}; if "
                f"you meant that one, delete {chosen.file}"
            )
        entry = coverage.reader_of(after, chosen.file) if after.with_own_keys else None
        key_files = entry.keys.age_files or () if entry and entry.keys else ()
        if key_files and all(it.exists() for it in key_files) and chosen.file in after.files.sealed:
            yield (
                f"the `keys` of its layer do not open {chosen.file}, so the Secret will be held; "
                "give the folder a rule for them in .sops.yaml, delete the file and run this again"
            )

    def _attempts(self, source: Source) -> Iterator[Edit]:
        change, generator = self._change, source.generator
        path = source.file_for(change.key)
        if generator is None:
            editor = FileEditor(self._before, self._top, path)
            yield from editor.in_manifest(change, source.part.definition)
        elif not source.gives(change.key):
            yield self._add_to(generator)
        elif path in generator.envs:
            dialect = ksops_dialect if generator.is_ksops else kustomize_dialect
            if not (found := FileEditor(self._before, self._top, path).in_dotenv(change, dialect)):
                raise Unreadable(
                    "a dotenv file cannot hold this value; run `reconcile unset` for the key, and "
                    "then `reconcile set` gives it a file of its own"
                )
            yield found
        elif path not in generator.files:
            raise Unreadable(f"has {change.key} in clear under `literals`; remove it there first")
        elif change.content is not None:
            yield FileEditor(self._before, self._top, path).as_whole(change.content)
        else:
            write = generator.without_file(self._before.snapshot, change.key)
            note = f"{path} is no longer listed here; delete it unless something else uses it"
            yield Edit(generator.file, [write], warnings=[note])

    def _add_to(self, generator: Generator) -> Edit:
        """A new key joins a dotenv file that can hold it, and otherwise gets a file of its own."""
        dialect = ksops_dialect if generator.is_ksops else kustomize_dialect
        for path in reversed(generator.envs):
            with suppress(Unreadable):
                editor = FileEditor(self._before, self._top, path)
                if found := editor.in_dotenv(self._change, dialect):
                    return found
        found = new_value_file(self._before, self._top, generator, self._change)
        key = self._change.key
        if not generator.is_ksops and (store_for(key) != "binary" or key == ".dockerconfigjson"):
            found.warnings.append(
                f"{found.file} is encrypted as one piece; Flux would go by the extension of {key}, "
                "and must not apply this Secret"
            )
        return found

    def _create(self, folder: Folder) -> tuple[Edit, Catalog]:
        secret, written = self._secret, self._secret
        for cluster in self._places.chosen:
            for part in chain_of(self._before, cluster, secret)[:1]:
                self._require_type(part.definition)
        for _ in range(2):  # Again, without the prefix and suffix that kustomize turns out to add.
            attempt = new_secret(
                self._before, self._top, folder, written, self._change, self._request.type
            )
            after = self._with(attempt)
            if self._has_result(attempt, after, None):
                return attempt, after
            made = next(self._definitions_in(after, attempt.file), None)
            prefix, _, suffix = (made.name if made else "").partition(written.name)
            if not (prefix or suffix) or not secret.name.startswith(prefix):
                break
            written = secret._replace(name=secret.name.removeprefix(prefix).removesuffix(suffix))
        contents = (it.layer.contents for it in coverage.every_layer(after))
        if attempt.file in coverage.files_with_encrypted_names(contents):
            raise Refused(
                f"the rule for {attempt.file} encrypts names too, so it needs a private key; or "
                "give the rule `encrypted_regex: ^(data|stringData)$` in .sops.yaml"
            )
        for problem in effects_of(self._before, after, self._places.chosen).problems:
            raise Refused(f"nothing was changed, because this would follow: {problem}")
        became = f"would become {made.namespace}/{made.name}" if made else "would not be read"
        raise Refused(
            f"in {folder.path or '.'}, {secret} {became}; check the name and the clusters' "
            "`namespaces`, or choose a folder with --layer"
        )

    def _definitions_in(self, catalog: Catalog, path: str) -> Iterator[Definition]:
        for cluster in self._places.chosen:
            for layer in cluster.view_of(catalog).layers_for(cluster.target):
                yield from (it for it in layer.contents.definitions if it.file == path)

    def _with(self, attempt: Edit) -> Catalog:
        return self._loader.fork().catalog(with_writes(self._snapshot, attempt.writes))

    def _wanted(self) -> Value:
        return Value(self._change.content or b"")

    def _has_result(self, attempt: Edit, after: Catalog, source: Source | None) -> bool:
        key, old = self._change.key, source and source.part.definition
        chains = (chain_of(after, cluster, self._secret) for cluster in self._places.chosen)
        for part in (part for chain in chains for part in chain):
            new = part.definition
            if source and old and (part.layer, new.file) != (source.part.layer, old.file):
                continue
            value = new.data.get(key)
            if source and self._change.content is None:
                if value is None or new.file_of(key) != source.file_for(key):
                    return True
            elif value is not None and new.file_of(key) == attempt.file:
                is_unseen = isinstance(value, SealedValue) or not attempt.is_exact
                if value == self._wanted() or (is_unseen and value != (old and old.data.get(key))):
                    return True
        return False

    def _missing_keys(self, chain: Sequence[LayeredDefinition]) -> set[str]:
        """Also validates the new value, which a reader without keys could not see."""
        if self._change.content is None:
            return set()
        kinds = [it.definition.type for it in chain if it.definition.type]
        keys = {key for it in chain for key in it.definition.data}
        if missing := set(REQUIRED_KEYS.get(kinds[-1] if kinds else "", ())) - keys:
            return missing
        with suppress(Unreadable):  # Such a problem is among the effects.
            wanted = combine(chain)
            with about(f"nothing was changed: {self._secret}"):
                if (
                    isinstance(wanted.data.get(self._change.key), SealedValue)
                    and not wanted.templates
                ):
                    checked(replace(wanted, data={**wanted.data, self._change.key: self._wanted()}))
        return set()

    def _giver(self, chain: Sequence[LayeredDefinition]) -> str | None:
        key = self._change.key
        giving = [it.definition.file_of(key) for it in chain if key in it.definition.data]
        return giving[-1] if giving else None

    def _remarks(
        self, chain: Sequence[LayeredDefinition], chosen: Edit, title: str, is_chosen: bool
    ) -> Iterator[str]:
        own = [it.definition for it in chain]
        own = [it for it in own if chosen.file in (it.file, *it.other_files)]
        giver = self._giver(chain)
        if own and is_chosen and giver and giver != chosen.file:
            yield f"on {title}, {self._change.key} comes from {giver}"
        if chosen.amendment and any(it.steering.take_over for it in own):
            yield (
                "run `reconcile fold` before you hand this Secret back: Flux and Argo CD do not "
                "read amendments, and would restore the old value"
            )

    def _require_type(self, definition: Definition) -> None:
        given, kind = self._request.type, definition.type
        if given and given != (kind or OPAQUE) and (kind or not isinstance(self._target, Source)):
            raise ConfigError(f"--type: {self._secret} exists with another type; leave --type out")
        if given and not kind and given != OPAQUE:
            raise ConfigError(f"--type is for a new Secret, and {definition.file} defines this one")
