"""Collects what the objects of one followed layer deliver, and what is wrong with each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from reconciler.config.fleet import LayerSettings
from reconciler.config.settings import Settings
from reconciler.definitions.contents import Claim, Contents, Definition, Fault
from reconciler.definitions.files import Files
from reconciler.definitions.follow.builds import Builds
from reconciler.definitions.follow.repos import ThisRepo
from reconciler.definitions.kustomize.built import Built, Request
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.output import REMOTE_NOTE
from reconciler.definitions.kustomize.resources import Kind, Resource
from reconciler.model import limits
from reconciler.model.errors import Code, Problem
from reconciler.model.value import text_of
from reconciler.model.wanted import Blocked

IS_MANIFEST = "is a manifest"  # What `Files` remembers of a file that Argo CD has listed.

_SHOWN = 5  # Subjects of one note.


@dataclass(frozen=True, slots=True)
class FollowedLayer:
    entry: LayerSettings
    path: str  # From the top of the repo.
    files: Files
    settings: Settings
    builds: Builds
    repo: ThisRepo
    is_for_comparing: bool = False  # See `Catalog.for_comparing`.

    @property
    def title(self) -> str:
        return f"layer {self.path or '.'}"


@dataclass(frozen=True, slots=True)
class Node:
    """One object, such as a Flux Kustomization, as its parent delivers it."""

    chain: tuple[str, ...]  # The titles of the objects from the layer down to this one.
    file: str
    suspended: str | None = None  # Why its Secrets, and those of its children, stay as they are.

    @property
    def title(self) -> str:
        return self.chain[-1]

    def child(self, kind: str, namespace: str, name: str, file: str) -> "Node":
        namespace, name = text_of(namespace), text_of(name)  # Either may have been encrypted.
        title = f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
        return Node((*self.chain, title), file, self.suspended)


class Tree:
    def __init__(self, layer: FollowedLayer) -> None:
        self.layer = layer
        self.definitions: list[Definition] = []
        self.left_alone: dict[Claim, str] = {}
        self.warnings: list[Problem] = []
        self.reached: set[str] = set()
        self.faults: list[tuple[str, Fault]] = []  # Each with the title of its object.
        self._objects: dict[str, Blocked | None] = {}
        self._specs: dict[str, list[object]] = {}
        self._notes: dict[tuple[str, Code | None], dict[str, None]] = {}
        self._followed = self._steps = 0
        self._is_full = False
        self._folders: dict[str, Callable[[str], bool]] = {}  # Each with the tool's ignore rule.

    def admit(self, node: Node, spec: object) -> bool:
        """Whether to build this object. Not if it was built already, or if it passes a limit."""
        *above, title = node.chain
        if above[-1:] == [title] or self._is_full:  # An object may manage itself.
            return False
        if title in above:
            circle = " -> ".join(node.chain[above.index(title) :])
            self._refuse(node, f"the objects form a circle ({circle}); remove one of them")
        elif spec in self._specs.setdefault(title, []):
            return False
        elif len(above) > limits.OBJECT_DEPTH:
            self._refuse(
                node, f"objects are nested more than {limits.OBJECT_DEPTH} deep; move it up"
            )
        elif self._followed > limits.OBJECTS or self._steps > limits.TREE_STEPS:
            self._is_full = True
            self._refuse(
                node,
                f"the layer has more than {limits.OBJECTS:,} objects, or reaches more than "
                f"{limits.TREE_STEPS:,} files and Secrets; split it",
            )
        else:
            self._followed += 1
            self._specs[title].append(spec)
            self._objects.setdefault(title, None)
            return True
        return False

    def build(self, node: Node, request: Request) -> Built:
        built = self.layer.builds.secrets(node.chain, request)
        self._count(built)
        if request.listing is not None:
            # Argo CD's root files are listed from the top of the repo.
            parents = (path.rpartition("/")[0] for path in request.listing)
            folders = [request.folder] if request.folder else parents
            self._folders |= dict.fromkeys(folders, request.options.hides)
        return built

    def objects(self, node: Node, kind: Kind, secrets: Built) -> Built:
        built = self.layer.builds.others(node.chain, kind, secrets)
        self._count(built)
        return built

    def children(self, node: Node, kind: Kind, secrets: Built) -> tuple[Resource, ...]:
        """The objects to follow next. A fault among them may hide any Secret."""
        output = self.objects(node, kind, secrets).output
        for fault in output.faults:
            self.add_fault(node, Fault(fault.problem, opaque=True))
        return output.resources

    def add_fault(self, node: Node, fault: Fault) -> None:
        problem = fault.problem
        if node.suspended:
            return
        if problem.code is Code.NAMES_UNKNOWN:
            self.warnings.append(replace(problem, message=f"{node.title}: {problem.message}"))
            return
        self.faults.append((node.title, fault))
        reason = f"{node.title}, which delivered it, has an error in {problem.file}"
        self._hold(node, Blocked(reason, f"Fix {problem.file}."))

    def attempt(self, node: Node, work: Callable[[], None]) -> None:
        """Runs the work of one object. If that fails, the object may have defined anything."""
        try:
            work()
        except Broken as error:
            self.add_fault(node, Fault(error.problem, opaque=True))

    def skip(self, node: Node, cause: str, *, warn: bool = False) -> None:
        """The tool still delivers its Secrets, so any that we delivered before are not pruned."""
        reason = f"{node.title}: {cause}"
        self._objects[node.title] = Blocked(reason, "", left_alone=True, may_be_ours=warn)
        self.note(node.title, cause, warn=warn)

    def note(self, subject: str, cause: str, *, warn: bool = False) -> None:
        self._notes.setdefault((cause, None if warn else Code.NOTE), {})[subject] = None

    def has_folder(self, folder: str) -> bool:
        return bool(self.layer.files.below(folder))

    def require_folder(self, folder: str, entry: Field) -> None:
        if obstacle := self.layer.files.obstacle(folder):
            raise Broken(folder, obstacle)
        if not self.has_folder(folder):
            raise entry.error(
                f"({entry.shown(folder)}) is not a folder with files in it; restore the folder, "
                "or correct the path"
            )

    def contents(self) -> Contents:
        definitions, clashes, warnings = _without_duplicates(self.definitions)
        notes = (
            Problem(None, f"{_some(list(subjects))}: {cause}", code)
            for (cause, code), subjects in self._notes.items()
        )
        return Contents(
            tuple(definitions),
            tuple(_merged([*self.faults, *clashes])),
            tuple(dict.fromkeys([*self.warnings, *warnings, *notes])),
            frozenset(self.reached),
            self.left_alone,
            self._objects,
            tuple(self._folders),
            tuple(
                path
                for folder, hides in self._folders.items()
                for path in self.layer.files.below(folder)
                if path not in self.reached
                # In a subfolder, a manifest may be left out on purpose, or be another object's.
                and (
                    not path.endswith((".yaml", ".yml"))
                    or hides(path)
                    or self.layer.files.recall(path, IS_MANIFEST) is False
                    or path.rpartition("/")[0] == folder
                )
            ),
        )

    def _count(self, built: Built) -> None:
        self._steps += built.steps
        self.reached |= built.reached
        for file in built.skipped:
            self.note(file, REMOTE_NOTE)

    def _hold(self, node: Node, blocked: Blocked) -> None:
        self._objects[node.title] = self._objects.get(node.title) or blocked

    def _refuse(self, node: Node, message: str) -> None:
        self.add_fault(node, Fault(Problem(node.file, message), opaque=True))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def _merged(faults: list[tuple[str, Fault]]) -> Iterator[Fault]:
    """One fault for each problem, however many objects reach its file."""
    groups: dict[Problem, list[tuple[str, Fault]]] = {}
    for title, fault in faults:
        groups.setdefault(fault.problem, []).append((title, fault))
    for problem, group in groups.items():
        titles = list(dict.fromkeys(title for title, _ in group))
        opaque = [fault for _, fault in group if fault.opaque]
        mentions = [fault.mentions for fault in opaque]
        yield Fault(
            replace(problem, message=f"{problem.message} (in {_some(titles)})"),
            tuple(dict.fromkeys(claim for _, fault in group for claim in fault.claims)),
            opaque=bool(opaque),
            mentions=frozenset().union(*filter(None, mentions))
            if opaque and all(mentions)
            else None,
            invalid=group[0][1].invalid,
            scoped=not opaque,
        )


def _without_duplicates(
    definitions: list[Definition],
) -> tuple[list[Definition], list[tuple[str, Fault]], list[Problem]]:
    """Several objects may deliver one Secret, as long as they agree on its values."""
    first: dict[object, Definition] = {}
    clashes, warnings = [], []
    for it in definitions:
        other = first.setdefault((it.namespace, it.name, it.placement), it)
        if other is it:
            continue
        also = f"{other.objects[-1]} delivers it too"
        if (other.data, other.type, other.steering) != (it.data, it.type, it.steering):
            message = f"{also}, from {other.file}, and they differ; remove or rename one"
            problem = Problem.about(it.name, it.file, message, Code.DUPLICATE)
            clashes.append((it.objects[-1], Fault(problem, (it.claim,), invalid=True)))
        elif (other.labels, other.annotations) != (it.labels, it.annotations):
            message = f"{also}, and its labels and annotations are used; make them agree"
            warnings.append(Problem.about(it.name, it.file, message))
    return list(first.values()), clashes, warnings
