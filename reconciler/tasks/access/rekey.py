"""`reconcile rekey`: brings files to the recipients of `.sops.yaml`, and changes no value."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reconciler import sops
from reconciler.definitions.amendments.format import amended_path
from reconciler.definitions.detect import ENVELOPE, loose_text
from reconciler.engine.context import Meter
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.snapshot import Snapshot
from reconciler.report import wording
from reconciler.report.document import VERSION, Document, problems_to_document
from reconciler.report.outline import Fact, Outline, notices
from reconciler.sops.editor import Editor
from reconciler.sops.metadata import Lock
from reconciler.tasks.access.audit import Audit
from reconciler.tasks.access.teams import Teams
from reconciler.tasks.check.recipients import as_encrypted
from reconciler.tasks.edit.writes import replace_file
from reconciler.tasks.recipient_names import Recipient

_STAGE = "Rekeying"
_WOULD_BE_LOST = (
    "it was not rekeyed: it has changes that are not committed, and none of the keys here would "
    "open the result; add your key to .sops.yaml, or commit the file first"
)


@dataclass(slots=True)
class Rekeyed:
    file: str
    added: list[str]
    removed: list[str]  # Also those who left earlier, and still had its data key.
    new_data_key: bool


@dataclass(slots=True)
class Outcome:
    files: list[Rekeyed] = field(default_factory=list)
    to_rotate: dict[str, list[dict[str, str]]] = field(default_factory=dict)  # By who knows them.
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def files_below(
    top: Path, chosen: Sequence[Path], everything: Snapshot
) -> tuple[list[sops.SopsFile], list[Problem]]:
    """The encrypted files there, with their amendments. And those that cannot be parsed."""
    files, damaged = [], []
    for name in sorted(everything.entries):
        places = top / name, top / (amended_path(name) or name)
        is_chosen = any(it.is_relative_to(path) for it in places for path in chosen)
        if not is_chosen or everything.real_file(name) != name:  # A link's target is rekeyed.
            continue
        (raw,) = everything.read([name])
        if not isinstance(raw, bytes):
            continue
        if file := as_encrypted(name, raw):
            files.append(file)
        elif ENVELOPE in loose_text(raw):
            try:
                sops.parse(name, raw)
            except Unreadable as error:
                damaged.append(Problem(name, f"it keeps its recipients: {error}"))
    return files, damaged


def rekey(
    top: Path,
    files: Sequence[sops.SopsFile],
    teams: Teams,
    before: Audit,
    meter: Meter,
) -> Outcome:
    """Each file is replaced in one step, so a run that is interrupted can simply be repeated."""
    outcome, history = Outcome(warnings=before.warnings), before.history
    leavers: set[Recipient] = set()
    wanted_by: dict[str, frozenset[Recipient]] = {}
    opens: dict[object, bool] = {}
    locked_out = []
    meter.add(_STAGE, len(files))
    for file in files:
        held = frozenset().union(*file.recipients)
        try:
            wanted = teams.keys_for(amended_path(file.path) or file.path)
            kept = frozenset().union(*wanted.recipients)
            gone = (held | history.former_holders(file.path)) - kept
            wanted_by[file.path] = kept
            leavers |= gone
            locks = [part.metadata.lock for part in file.parts]
            # Someone new to a copy of a file must not get the data key of the original.
            reveals = bool(kept - held) and len(history.sharers(file.path)) > 1
            rotates = bool(gone) or reveals or not all(_only_gains(it, wanted) for it in locks)
            if rotates or any(it.recipients != wanted.recipients for it in locks):
                decryptor = teams.decryptor_for(file.path)
                content = _reencrypted(file, decryptor, wanted, rotates=rotates)
                if (decryptor, wanted) not in opens:
                    opens[decryptor, wanted] = _opens(decryptor, file, content)
                if not opens[decryptor, wanted] and not history.is_committed(file.path):
                    raise Unreadable(_WOULD_BE_LOST)
                _replace(top / file.path, file, content)
                if not opens[decryptor, wanted]:
                    locked_out.append(file.path)
                names = history.names.of(kept - held), history.names.of(gone)
                outcome.files.append(Rekeyed(file.path, *names, rotates))
        except Unreadable as error:
            outcome.problems.append(Problem(file.path, str(error)))
        except OSError as error:
            message = f"it cannot be replaced ({error.strerror}); fix that, and run again"
            outcome.problems.append(Problem(file.path, message))
        meter.advance(_STAGE)
    if locked_out:
        message = (
            f"none of the keys here opens {wording.some(locked_out, 5)} any more; before you "
            "commit, check that .sops.yaml lists a key that the daemon has"
        )
        outcome.warnings.append(Problem(None, message))
    _list_exposed(outcome, before, leavers, wanted_by)
    return outcome


def _list_exposed(
    outcome: Outcome,
    before: Audit,
    leavers: set[Recipient],
    wanted_by: dict[str, frozenset[Recipient]],
) -> None:
    """`wanted_by` has the recipients that the rules give to each of the chosen files."""
    history, kept_on = before.history, defaultdict(list)
    for path in history.paths():
        version = history.current(path)
        for recipient in wanted_by.get(path, version.recipients if version else ()):
            kept_on[recipient].append(path)
    # A second run also lists those whom the first removed.
    for recipient in sorted(leavers | (history.recipients() - kept_on.keys())):
        (name,) = history.names.of([recipient])
        known = [
            it
            for it in before.entries
            if recipient in it.knowers and recipient not in wanted_by.get(it.file, ())
        ]
        if known:
            keys = [{**it.secret._asdict(), "key": it.key, "file": it.file} for it in known]
            outcome.to_rotate[name] = keys
        outcome.warnings += (
            it
            for it in before.others_known_to([recipient])
            if recipient not in wanted_by.get(it.file or "", ())
        )
        if paths := kept_on.get(recipient):
            message = (
                f"{name} is still a recipient of {wording.some(paths, 5)}; to end that too, remove "
                "the key from every rule, and run `reconcile rekey` without a path"
            )
            outcome.warnings.append(Problem(None, message))


def _only_gains(old: Lock, new: Lock) -> bool:
    """Whether all who could open the file together still can. If not, they must lose its key."""
    pairs = zip(old.recipients, new.recipients, strict=False)
    has_same_shape = (len(old.groups), old.threshold) == (len(new.groups), new.threshold)
    return has_same_shape and all(before <= after for before, after in pairs)


def _reencrypted(
    file: sops.SopsFile, decryptor: sops.Decryptor, keys: Lock, *, rotates: bool
) -> bytes:
    editor = Editor.open(file, decryptor)
    (editor.rotate if rotates else editor.rewrap)(keys)
    return editor.save()


def _replace(path: Path, file: sops.SopsFile, content: bytes) -> None:
    if path.read_bytes() != file.raw:
        raise Unreadable("it changed while the command ran; run it again")
    replace_file(path, content)


def _opens(decryptor: sops.Decryptor, file: sops.SopsFile, content: bytes) -> bool:
    try:
        decryptor.unlock(sops.parse(file.path, content, file.store))
    except Unreadable:
        return False
    return True


def to_document(outcome: Outcome) -> Document:
    return {
        "version": VERSION,
        "files": [
            {
                "file": it.file,
                "added": it.added,
                "removed": it.removed,
                "new_data_key": it.new_data_key,
            }
            for it in outcome.files
        ],
        "exposed": [{"recipient": who, "keys": keys} for who, keys in outcome.to_rotate.items()],
        "problems": problems_to_document(outcome.problems),
        "warnings": problems_to_document(outcome.warnings),
    }


def to_outline(outcome: Outcome, flags: Sequence[str]) -> Outline:
    total = wording.count(len(outcome.files), "file")
    return [
        [Fact("Rekeyed", f"{it.file}: {'; '.join(_effects(it))}") for it in outcome.files],
        *(
            [
                Fact(
                    "To rotate",
                    f"{who} still knows {wording.count(len(keys), 'value')}",
                    [
                        Fact("Key", "{namespace}/{name} {key}, in {file}".format(**it))
                        for it in keys
                    ],
                ),
                Fact(
                    "To list them again",
                    shlex.join(["reconcile", "audit", *flags, f"--exposed-to={who}"]),
                ),
            ]
            for who, keys in outcome.to_rotate.items()
        ),
        [*notices(outcome.problems, outcome.warnings), Fact("Changed", f"{total}, and no value")],
    ]


def _effects(done: Rekeyed) -> Iterator[str]:
    for verb, names in (("added", done.added), ("removed", done.removed)):
        if names:
            yield f"{verb} {', '.join(names)}"
    yield "new data key" if done.new_data_key else "same data key"
