"""`reconcile audit`: for each key, when its value last changed and who can read it."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler import sops
from reconciler.definitions.amendments.format import amended_path, number_of
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.certificates import expiry_of
from reconciler.definitions.contents import Definition
from reconciler.definitions.merge import in_force
from reconciler.engine.context import Meter
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.snapshot import Snapshot
from reconciler.model.value import ClearValue, SealedValue, digest
from reconciler.report import wording
from reconciler.report.document import VERSION, Document, problems_to_document
from reconciler.report.outline import Fact, Outline, notices
from reconciler.source.log import Commit, Log
from reconciler.tasks import assumed_clusters, coverage
from reconciler.tasks.access.history import Dated, ValueHistory
from reconciler.tasks.access.versions import Leaf
from reconciler.tasks.assumed_namespaces import offline_desired
from reconciler.tasks.recipient_names import Recipient

EVERYONE = "everyone (it is not encrypted)"
_EMPTY = digest(b"")

# What a spreadsheet would take for a formula, a number or a date.
_NOT_TEXT = re.compile(r"\s*+[=+\-@]|[\t\r]|[\d.eE:/-]++\Z|(?i:true|false)\Z")


class Entry(NamedTuple):
    secret: SecretId
    key: str
    file: str
    clusters: list[str]
    changed: Commit | None  # None: it is not committed.
    readers: list[str]
    knowers: frozenset[Recipient]  # All to whom the value is exposed.
    expires: datetime | None
    is_public: bool  # It stands in clear in git, or once did.

    def is_exposed_to(self, recipients: Collection[Recipient]) -> bool:
        return self.is_public or not self.knowers.isdisjoint(recipients)


@dataclass(slots=True)
class Audit:
    history: ValueHistory
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    others: dict[str, list[Leaf]] = field(default_factory=dict)  # Encrypted, and in no entry.

    def others_known_to(self, recipients: Collection[Recipient]) -> Iterator[Problem]:
        """Warns of the exposed values that no cluster gets, such as those of a Helm chart."""
        for path, leaves in self.others.items():
            known = [(it, self.history.knowers(it).intersection(recipients)) for it in leaves]
            if keys := sorted({str(it.key) for it, knowers in known if knowers}):
                who = self.history.names.of(set().union(*(knowers for _, knowers in known)))
                yield Problem(
                    path,
                    f"its values of {wording.some(keys, 5)} are exposed to {wording.some(who, 5)} "
                    "too, though no Secret gets them; change them if they are used elsewhere",
                )


def _decryptors(catalog: Catalog) -> list[sops.Decryptor]:
    return [catalog.files.decryptor, *(it.files.decryptor for it in catalog.with_own_keys.values())]


def audit(catalog: Catalog, everything: Snapshot, log: Log, meter: Meter | None = None) -> Audit:
    """`catalog` has optional keys. `everything` is the same checkout, with no file ignored."""
    keys, problems = _keys(catalog)
    files = {definition.file_of(key) for _, key, definition in keys}
    history = ValueHistory(log, everything, _decryptors(catalog), in_clear=files, meter=meter)
    amendments: dict[str, list[str]] = {}
    for path in sorted(
        filter(amended_path, everything.entries), key=lambda it: (number_of(it), it)
    ):
        amendments.setdefault(amended_path(path) or "", []).append(path)
    found = Audit(history, problems=problems, warnings=list(_caveats(catalog, history, log)))
    listed: set[str | None] = set()
    for (secret, key, definition), clusters in keys.items():
        file, value = definition.file_of(key), definition.data[key]
        leaves = _leaves_of(
            definition, key, history.dated(file) if file in everything.entries else []
        )
        listed.update(leaf.ciphertext for leaf, _ in leaves)
        for path in amendments.get(file, ()):
            own = [it for it in history.dated(path) if it[0].key == key]
            names = ("", definition.name, *(it.secret for it, _ in leaves))
            if own and (not leaves or own[0][0].secret in names):
                file, leaves = path, own
                listed.update(leaf.ciphertext for leaf, _ in leaves)
        version, dates = history.current(file), [date for _, date in leaves]
        is_template = bool(definition.variables or definition.steering.substitute_from)
        is_clear = isinstance(value, ClearValue)
        # An empty value tells nobody anything, and cannot be rotated.
        telling = [Leaf("", key, None, value.digest), *(leaf for leaf, _ in leaves)]
        telling = [it for it in telling if it.digest != _EMPTY]
        whole = (it for it in telling if it.digest == value.digest)
        is_public = not is_template and any(is_clear or history.was_in_clear(it) for it in whole)
        if is_public and not is_clear:
            message = f"the value of {key} is in clear in git or its history; change it"
            found.warnings.append(Problem(file, message))
        readers = history.names.of(version.recipients) if version and not is_clear else []
        found.entries.append(
            Entry(
                secret,
                key,
                file,
                clusters,
                max(filter(None, dates), key=lambda it: it.time) if dates and all(dates) else None,
                [EVERYONE] if is_clear and not is_template else readers,
                frozenset(it for leaf in telling for it in history.knowers(leaf)),
                None if isinstance(value, SealedValue) else expiry_of(value),
                is_public,
            )
        )
    for path in history.paths():
        every = version.leaves if (version := history.current(path)) else ()
        if others := [it for it in every if it.ciphertext and it.ciphertext not in listed]:
            found.others[path] = others
    found.warnings = list(dict.fromkeys(found.warnings))
    found.entries.sort(key=lambda it: it[:3])
    return found


def _keys(
    catalog: Catalog,
) -> tuple[dict[tuple[SecretId, str, Definition], list[str]], list[Problem]]:
    """The clusters of each key, by the definition that gives it. And what could not be read."""
    settings, folders = catalog.settings, coverage.every_layer(catalog)
    listed = assumed_clusters.listed(settings)
    others = assumed_clusters.hypothetical(settings, assumed_clusters.requirements_of(folders))
    targets = {it.target.name: it.target for it in listed}
    keys: dict[tuple[SecretId, str, Definition], list[str]] = {}
    problems: list[Problem] = []
    for cluster in [*listed, *others]:
        (state,) = offline_desired([(cluster.view_of(catalog), cluster.target)], targets)
        problems += state.desired.problems
        for name in {secret.name for secret in state.desired.secrets}:
            for namespace, chain in state.layering.place(name).chains.items():
                if (secret := SecretId(namespace, name)) not in state.desired.secrets:
                    continue
                secret = secret._replace(namespace=state.patterns.get(secret, namespace))
                givers = {
                    key: it.definition for it in in_force(chain) for key in it.definition.data
                }
                for key, definition in givers.items():
                    keys.setdefault((secret, key, definition), []).append(cluster.title)
    return keys, list(dict.fromkeys(problems))


def _leaves_of(definition: Definition, key: str, leaves: Dated) -> Dated:
    """The leaves behind one key. A file that is one value has no leaf of that name."""
    named = [it for it in leaves if it[0].key == key]
    if not named:
        return [it for it in leaves if not it[0].secret]
    value = definition.data[key]
    for narrower in (
        [it for it in named if it[0].secret == definition.name],
        [it for it in named if it[0].secret in definition.name],  # Kustomize may add to a name.
    ):
        if narrower:
            named = narrower
            break
    return [it for it in named if it[0].digest == value.digest] or named


def _caveats(catalog: Catalog, history: ValueHistory, log: Log) -> Iterator[Problem]:
    if log.is_shallow:
        message = (
            "this is a shallow clone, so values may be older than shown, and exposed to more "
            "recipients; run `git fetch --unshallow`"
        )
        yield Problem(None, message)
    elif not log.commits:
        yield Problem(None, "this folder has no git history, so only its current files were read")
    if history.unopened:
        message = (
            f"no key opened {wording.count(history.unopened, 'version')} of the files, so their "
            "changes are a guess from nonces: a value that was encrypted anew looks changed and "
            "no longer exposed, and no certificate in them was read"
        )
        yield Problem(None, message)
    for path in sorted(coverage.files_with_encrypted_names(catalog.contents())):
        yield Problem(path, "its Secrets are left out, because their names cannot be read")


def to_document(found: Audit) -> Document:
    keys = [
        {
            **it.secret._asdict(),
            "key": it.key,
            "file": it.file,
            "clusters": it.clusters,
            "changed": dict(zip(("commit", "author", "time"), _changed(it), strict=True)),
            "readers": it.readers,
            "expires": _time(it.expires),
        }
        for it in found.entries
    ]
    notes = {"problems": found.problems, "warnings": found.warnings}
    said = {name: problems_to_document(it) for name, it in notes.items() if it}
    return {"version": VERSION, "keys": keys, **said}


def to_csv(entries: Sequence[Entry]) -> str:
    def text(cell: str | None) -> str:
        return f"'{cell}" if cell and _NOT_TEXT.match(cell) else cell or ""

    writer = csv.writer(stream := io.StringIO())
    writer.writerow(
        [
            "namespace",
            "name",
            "key",
            "file",
            "clusters",
            "commit",
            "author",
            "time",
            "readers",
            "expires",
        ]
    )
    for it in entries:
        commit, author, time = _changed(it)
        names = map(text, (*it.secret, it.key, it.file, "; ".join(it.clusters)))
        readers = text("; ".join(it.readers))
        writer.writerow([*names, commit, text(author), time, readers, _time(it.expires)])
    return stream.getvalue()


def to_outline(found: Audit) -> Outline:
    facts = [Fact("Key", f"{it.secret} {it.key}", list(_details(it))) for it in found.entries]
    total = Fact("Audited", wording.count(len(facts), "key"))
    return [facts, [*notices(found.problems, found.warnings), total]]


def _details(entry: Entry) -> Iterator[Fact]:
    yield Fact("File", entry.file)
    yield Fact("Clusters", wording.some(entry.clusters, 5))
    if commit := entry.changed:
        text = f"{commit.time:%Y-%m-%d} by {commit.author}, in {wording.short(commit.id)}"
    yield Fact("Changed", text if commit else "not committed yet")
    if entry.readers:
        yield Fact("Readers", ", ".join(entry.readers))
    if entry.expires:
        yield Fact("Expires", f"{entry.expires:%Y-%m-%d}")


def _changed(entry: Entry) -> tuple[str | None, str | None, str | None]:
    commit = entry.changed
    return (commit.id, commit.author, _time(commit.time)) if commit else (None, None, None)


def _time(moment: datetime | None) -> str | None:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if moment else None
