"""Writes the files that a repo lacks, and checks the result. No file is overwritten."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import Kubeconfig, default_paths, well_formed
from reconciler.config.load import load_config
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.files import Files
from reconciler.definitions.follow.repos import address
from reconciler.model.errors import Code, ConfigError, Problem, SourceError
from reconciler.report import wording
from reconciler.report.document import VERSION, Document, problems_to_document
from reconciler.report.outline import Fact, Outline, notices
from reconciler.sops import first_key, rules
from reconciler.source.checkout import Checkout
from reconciler.source.process import Runner
from reconciler.source.worktree import read_worktree
from reconciler.tasks import coverage
from reconciler.tasks.check.recipients import encrypted_among
from reconciler.tasks.check.run import check
from reconciler.tasks.init import merge_driver
from reconciler.tasks.init.config_text import config_text
from reconciler.tasks.init.entry_points import EntryPoints
from reconciler.tasks.init.sops_config import sops_config_for, sops_config_text
from reconciler.tasks.init.survey import Survey

_SHOWN_WARNINGS = 10


@dataclass(slots=True)
class Outcome:
    written: dict[str, str] = field(default_factory=dict)  # Each file, and what it is.
    kept: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    definitions: int = 0
    is_empty: bool = False
    merge_driver: bool = False


def initialize(config: Path, path: str | None, context: str | None) -> Outcome:
    outcome, folder, defaults = Outcome(), config.absolute().parent, Settings()
    snapshot = read_worktree(folder, defaults.source)
    files = CatalogLoader(defaults, keys_optional=True).catalog(snapshot).files
    if not os.path.lexists(config):
        _write_config(config, files, path, _context(context, outcome), outcome)
    elif path is not None or context is not None:
        raise ConfigError(f"{config} exists, and is never overwritten; edit it, or remove it first")
    else:
        outcome.kept.append(str(config))
    settings = load_config(config).settings
    above = (it / rules.FILE_NAME for it in (folder, *folder.parents))
    below = (it for it in files.below(snapshot.root) if Path(it).name == rules.FILE_NAME)
    if not any(map(os.path.lexists, above)) and not any(below):
        _write_sops_config(config.parent / rules.FILE_NAME, files, outcome)
    loader = CatalogLoader(settings, keys_optional=True)
    catalog = loader.catalog(read_worktree(folder, settings.source))
    found = check(catalog)
    encrypted = (path for paths in found.files_by_recipient.values() for path in paths)
    _set_up_merging(config, encrypted, outcome)
    outcome.definitions = found.definitions
    outcome.is_empty = not (found.definitions or found.problems or found.files_by_recipient)
    if found.sealed:
        message = (
            f"no key here decrypts {wording.count(len(found.sealed), 'file')}, such as "
            f"{found.sealed[0]}; set SOPS_AGE_KEY_FILE, or `keys` in {config.name}"
        )
        outcome.warnings.append(Problem(None, message))
    # An error in a file that no layer reaches does not keep the new config from working.
    outside = set(coverage.outside(catalog, (it.layer for it in coverage.every_layer(catalog))))
    for problem in found.problems:
        is_harmless = problem.code is Code.PLAINTEXT and problem.file in outside
        (outcome.warnings if is_harmless else outcome.problems).append(problem)
    outcome.warnings += (it for it in found.warnings if it.file or not outcome.is_empty)
    return outcome


def to_document(outcome: Outcome, command: str) -> Document:
    return {
        "version": VERSION,
        "written": list(outcome.written),
        "kept": outcome.kept,
        "merge_driver": outcome.merge_driver,
        "definitions": outcome.definitions,
        "problems": problems_to_document(outcome.problems),
        "warnings": problems_to_document(outcome.warnings),
        "next": command,
    }


def to_outline(outcome: Outcome, command: str) -> Outline:
    attention = notices(outcome.problems, outcome.warnings[:_SHOWN_WARNINGS])
    if (more := len(outcome.warnings) - _SHOWN_WARNINGS) > 0:
        attention.append(Fact("Note", f"`reconcile check` lists {more} more"))
    steps = [Fact("Found", wording.count(outcome.definitions, "Secret definition"))]
    if outcome.is_empty:
        first = "run `reconcile set default/db password --generate` to create a Secret"
        steps = [Fact("First", first)]
    return [
        [
            *(Fact("Wrote", f"{file}: {what}") for file, what in outcome.written.items()),
            *(Fact("Kept", f"{file}, which was there") for file in outcome.kept),
            *[Fact("Set up", "git's merge driver, in this clone")] * outcome.merge_driver,
        ],
        attention,
        [*steps, Fact("Next", f"`{command}` shows what would change; add --apply to change it")],
    ]


def _set_up_merging(config: Path, encrypted: Iterable[str], outcome: Outcome) -> None:
    runner = Runner(Settings().source.timeout)
    around_config = Checkout.around(config.parent.resolve(), runner)
    checkout = around_config or Checkout.around(Path.cwd(), runner)
    if checkout is None:
        return
    folder = config.parent if around_config else checkout.top
    try:
        merge_driver.set_driver(checkout, config)
        if merge_driver.add_attributes(folder, encrypted):
            attributes = folder / merge_driver.ATTRIBUTES
            outcome.written[str(attributes)] = "has git merge SOPS files key by key"
    except (SourceError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"git's merge driver was not set up ({cause}); fix that, and run init again"
        outcome.warnings.append(Problem(None, message))
    else:
        outcome.merge_driver = True


def _context(given: str | None, outcome: Outcome) -> str | None:
    try:
        kubeconfig = Kubeconfig.from_files(default_paths())
        with well_formed("the kubeconfig"):
            kubeconfig.cluster_and_user(given)
    except Unreachable as error:
        outcome.warnings.append(Problem(None, f"no cluster can be reached yet: {error}"))
        return given
    return given or kubeconfig.current_context or None


def _write_config(
    config: Path, files: Files, path: str | None, context: str | None, outcome: Outcome
) -> None:
    survey, root, origin = Survey(files), files.snapshot.root, files.snapshot.origin()
    entry = EntryPoints(survey).choose(path)
    kustomize = not entry.follow and entry.path in survey.includes
    url = entry.repo if entry.repo and address(entry.repo) != address(origin or "") else None
    named = origin or entry.repo
    project = address(named).partition("/")[2] if named else config.absolute().parent.name
    entry = entry._replace(
        path=entry.path.removeprefix(root).lstrip("/"),
        base=entry.base and entry.base.removeprefix(root).lstrip("/"),
        repo=url and re.sub("^(https?://)[^/]*@", r"\1", url),  # It may hold a token.
    )
    if re.search("[{}]", entry.path):
        raise ConfigError(f"{entry.path}: a layer's path cannot hold braces; rename the folder")
    project = "-".join([*project.split("/")[-2:], root])
    _create(config, config_text(entry, project, context, kustomize=kustomize))
    verb = f"follows {entry.follow} from" if entry.follow else "reads"
    cluster = f"the context {context}" if context else "the current context"
    outcome.written[str(config)] = f"{verb} {entry.path or 'this folder'}, for {cluster}"


def _write_sops_config(path: Path, files: Files, outcome: Outcome) -> None:
    root = files.snapshot.root
    encrypted = {
        it.path.removeprefix(root).lstrip("/"): it.recipients
        for it in encrypted_among(files, files.below(root))
    }
    if encrypted:
        _create(path, sops_config_for(encrypted))
        outcome.written[str(path)] = "encrypts for the recipients of the files that are here"
    elif recipient := first_key.own_recipient() or _create_key(path.absolute().parent, outcome):
        _create(path, sops_config_text((frozenset([("age", recipient)]),)))
        outcome.written[str(path)] = f"encrypts for your age key, {recipient}"


def _create_key(folder: Path, outcome: Outcome) -> str | None:
    path = first_key.key_path()
    try:
        recipient = first_key.create_key(path)
    except OSError as error:
        message = (
            f"holds no plain age key, and none can be made there ({error.strerror}); "
            f"write {rules.FILE_NAME} with your recipient, or set SOPS_AGE_KEY_FILE and run again"
        )
        outcome.warnings.append(Problem(str(path), message))
        return None
    outcome.written[str(path)] = "a new age key. Back it up: nothing can be decrypted without it"
    if path.resolve().is_relative_to(folder.resolve()):
        message = "this private key is inside the repo; add it to .gitignore before you commit"
        outcome.warnings.append(Problem(str(path), message))
    return recipient


def _create(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}") from None
