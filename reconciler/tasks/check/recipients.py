"""Compares each file's recipients with those that `.sops.yaml` asks for. It needs no key."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from reconciler import sops
from reconciler.definitions.amendments.format import amended_path
from reconciler.definitions.detect import ENVELOPE, loose_text
from reconciler.definitions.files import Files, join
from reconciler.model.errors import Problem, Unreadable
from reconciler.report.wording import some
from reconciler.sops import rules
from reconciler.sops.file import Store, store_for
from reconciler.sops.metadata import Recipients
from reconciler.sops.wording import argument

_STORES: tuple[Store, ...] = ("json", "dotenv", "ini", "yaml")


@dataclass(slots=True)
class Audit:
    encrypted: list[str] = field(default_factory=list)
    files_by_recipient: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def audit(files: Files, paths: Sequence[str]) -> Audit:
    result = Audit()
    configs = _configs(files, result.problems)
    for file in encrypted_among(files, paths):
        result.encrypted.append(file.path)
        for recipient in sorted(frozenset().union(*file.recipients)):
            result.files_by_recipient.setdefault(recipient, []).append(file.path)
        if message := _mismatch(file, configs):
            result.warnings.append(Problem(file.path, message))
    if result.encrypted and not configs and not result.problems:
        message = f"there is no {rules.FILE_NAME} to compare the files' recipients with; add one"
        result.warnings.append(Problem(None, message))
    return result


def _configs(files: Files, problems: list[Problem]) -> dict[str, rules.CreationRules]:
    """Returns the rules of each `.sops.yaml` by folder, the deepest first."""
    paths = [it for it in files.below("") if posixpath.basename(it) == rules.FILE_NAME]
    paths.sort(key=len, reverse=True)
    found = {}
    for path, raw in zip(paths, files.read(paths), strict=True):
        try:
            if isinstance(raw, Unreadable):
                raise raw
            found[posixpath.dirname(path)] = rules.read(raw)
        except Unreadable as error:
            problems.append(Problem(path, str(error)))
    return found


def encrypted_among(files: Files, paths: Sequence[str]) -> Iterator[sops.SopsFile]:
    return filter(None, (as_encrypted(path, raw) for path, raw in files.each(paths)))


def as_encrypted(path: str, raw: bytes) -> sops.SopsFile | None:
    """Parses an encrypted file in any format: a name such as `app.env.encrypted` gives none."""
    for store in dict.fromkeys((store_for(path), *_STORES)) if ENVELOPE in loose_text(raw) else ():
        with suppress(Unreadable):  # If a layer needs the file, it says what is wrong.
            if (file := sops.parse(path, raw, store)).encrypted:
                return file
    return None


def _mismatch(file: sops.SopsFile, configs: dict[str, rules.CreationRules]) -> str | None:
    above = [folder for folder in configs if not folder or file.path.startswith(f"{folder}/")]
    for folder in above:
        relative = file.path.removeprefix(f"{folder}/")
        amended = amended_path(relative)  # An amendment follows the rule of its file.
        if (wanted := configs[folder].recipients(amended or relative)) is None:
            continue
        if not wanted or set(wanted) == set(file.recipients):
            return None
        return (
            f"its recipients differ from those in {join(folder, rules.FILE_NAME)}: "
            f"{_difference(file.recipients, wanted)}; run `reconcile rekey {argument(file.path)}`"
        )
    if above:
        return f"no creation rule of {join(above[0], rules.FILE_NAME)} matches it; add one"
    return None


def _difference(held: Recipients, wanted: Recipients) -> str:
    have, want = frozenset().union(*held), frozenset().union(*wanted)
    parts = [
        f"it {verb} {some([f'{kind} {key}' for kind, key in sorted(keys)], 5)}"
        for verb, keys in (("lacks", want - have), ("still has", have - want))
        if keys
    ]
    return " and ".join(parts) or "its key groups are not the rule's"
