"""Records what each step of a build read and did, so that a later build can repeat only a part.

A step is one entry of a kustomization or of a KSOPS generator: a file, a folder, a generator or a
patch. Objects affect each other only through their names, by clashing, merging or being patched. So
if the steps around a changed file give the same names as before, all other objects stay the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.kustomization import Kustomization
from reconciler.definitions.kustomize.resources import Key, Resource

Step = str  # The entries that lead to it from the top, such as "/resources3/patches0".
Event = tuple[Key | None, object]  # The object that a step acted on, if any, and the outcome.

_MOST_EVENTS = 500_000  # Many patches of many objects would otherwise fill memory.


class Part(NamedTuple):
    """Some objects of a build, with the steps that make and change them."""

    files: set[str]  # Those that have changed.
    keys: set[Key]
    steps: set[Step]
    folders: tuple[Step, ...]  # All steps that begin like one of these belong to it too.


class Trace:
    def __init__(self, only: Iterable[Step] | None = None, folders: tuple[Step, ...] = ()) -> None:
        """With `only`, the build leaves out all other steps, except those in `folders`."""
        self._only = None if only is None else set(only)
        self._folders = folders
        self._step: Step = ""
        self._room = _MOST_EVENTS
        self._events: defaultdict[Step, list[Event]] = defaultdict(list)
        self._readers: defaultdict[str, list[Step]] = defaultdict(list)  # By path.
        self._configurations: set[str] = set()  # A change to these files may affect any object.
        self._includers: defaultdict[str, list[Step]] = defaultdict(list)  # By kustomization.
        self._targeted: set[Step] = set()  # These treat each object apart from the others.
        self._always: set[Step] = set()  # These run whenever their kustomization does.
        self.is_divisible = True
        # The files that are decrypted together, before the first step.
        self.manifests: list[str] = []
        self.values: list[str] = []

    @property
    def is_partial(self) -> bool:
        return self._only is not None

    def steps(self, name: str, entries: Iterable[Field]) -> Iterator[Field]:
        """Yields the entries to run. Until the next is asked for, each is the current step."""
        parent, only = self._step, self._only
        for index, entry in enumerate(entries):
            self._step = f"{parent}/{name}{index}"
            if only is None or self._step in only or self._step.startswith(self._folders):
                yield entry
        self._step = parent

    def read(self, path: str) -> None:
        self._readers[path].append(self._step)

    def read_configuration(self, path: str) -> None:
        self._configurations.add(path)

    def enter(self, kustomization: Kustomization) -> None:
        # A component also acts on objects that are not below it, as the top does on all.
        self._includers[kustomization.file].append("" if kustomization.is_component else self._step)

    def created(self, resource: Resource) -> None:
        resource.key = self._step, len(self._events[self._step])
        self._add(self._step, resource.key, _names(resource))

    def merged(self, old: Resource, new: Resource) -> None:
        self._add(new.key[0], old.key, new.key)

    def patched(self, resource: Resource, *outcome: object) -> None:
        self._add(self._step, resource.key, (_names(resource), *outcome))

    def note(self, fact: object) -> None:
        """Records an outcome of the current step that belongs to the whole build."""
        self._add(self._step, None, fact)

    def mark_targeted(self) -> None:
        self._targeted.add(self._step)

    def always_run(self) -> None:
        """For a step that may act on any object of its kustomization, as by its labels."""
        self._always.add(self._step)

    def always_reach(self) -> None:
        """For a step that can affect objects outside its own kustomization."""
        self._always.update(_with_parents(self._step))

    def part_reading(self, paths: set[str], harmless: set[str]) -> Part | None:
        """Returns all that depends on these files. None if that may be the whole build.

        The `harmless` ones are kustomizations that treat Secrets as they did before.
        """
        includers = [step for path in paths - harmless for step in self._includers.get(path, ())]
        is_known = all(path in self._readers or path in self._includers for path in paths)
        if not (self.is_divisible and is_known) or paths & self._configurations or "" in includers:
            return None
        folders = tuple(f"{step}/" for step in includers)
        waiting = includers + [step for path in paths for step in self._readers.get(path, ())]
        waiting += [step for step in self._events if step.startswith(folders)] if folders else []
        part, whole = Part(paths, set(), set(waiting), folders), set(waiting)
        while waiting:
            for key, _ in self._events.get(waiting.pop(), ()):
                if key and key not in part.keys:
                    part.keys.add(key)
                    part.steps.update(steps := self._steps_by_key[key])
                    waiting += (tied := {it for it in steps if it not in self._targeted} - whole)
                    whole |= tied
        return part

    def for_part(self, part: Part) -> "Trace":
        """Returns the trace with which to build only that part."""
        steps = (it for step in part.steps for it in _with_parents(step))
        trace = Trace([*self._always, *steps], part.folders)
        trace.manifests = [path for path in self.manifests if path in part.files]
        trace.values = [path for path in self.values if path in part.files]
        return trace

    def is_repeated_by(self, other: "Trace", part: Part) -> bool:
        """Whether the build of the part did to its objects what this build did."""
        return other.is_divisible and all(
            other._events.get(step, [])
            == [it for it in self._events.get(step, ()) if not it[0] or it[0] in part.keys]
            for step in part.steps | other._events.keys()
        )

    @cached_property
    def _steps_by_key(self) -> dict[Key, list[Step]]:
        found = defaultdict(list)
        for step, events in self._events.items():
            for key, _ in events:
                if key:
                    found[key].append(step)
        return dict(found)

    def _add(self, step: Step, key: Key | None, outcome: object) -> None:
        self._room -= 1
        if self._room < 0:
            self.is_divisible = False
        else:
            self._events[step].append((key, outcome))


def _names(resource: Resource) -> object:
    """A missing namespace differs from `default` here, because a transformer may fill it in."""
    metadata = resource.body["metadata"]
    return metadata.get("namespace"), metadata["name"], resource.former


def _with_parents(step: Step) -> Iterator[Step]:
    while step:
        yield step
        step = step.rpartition("/")[0]
