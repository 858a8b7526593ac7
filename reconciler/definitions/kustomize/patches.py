"""`patches`, `patchesStrategicMerge` and `patchesJson6902`."""

from collections.abc import Callable, Sequence
from typing import Any

from reconciler.definitions import detect
from reconciler.definitions.detect import has_sealed_identity
from reconciler.definitions.kustomize import merging
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.manifests import note_sealed
from reconciler.definitions.kustomize.patch_files import PatchFile, is_other_kind
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    SECRET,
    SECTIONS,
    Body,
    PendingFault,
    Resource,
    ResourceSet,
    has_name,
    id_of,
    is_well_formed,
    placeholder,
    size_of,
)
from reconciler.definitions.kustomize.targets import aims_at, as_text, select
from reconciler.model.errors import Unreadable
from reconciler.model.marks import TAKE_OVER

# Kustomize keeps former names and the wish for a hash in annotations, so a merge that replaces
# all annotations makes it forget them. This one stands in for those during a merge.
_NOTES = "internal.config.kubernetes.io/notes"
_CHANGES_KIND = "changes a kind to or from {0}, which is not supported; define it as a {0}"


class Patcher:
    """Applies one patch entry to a set. Raises if it cannot tell which objects the patch is for."""

    def __init__(self, entry: Field, folder: str, resources: ResourceSet, reader: Reader) -> None:
        self._entry, self._folder, self._resources, self._reader = entry, folder, resources, reader
        self._kind = reader.kind
        self._place = entry  # Once it is read: the patch's file, or its place in the entry.
        self._locked: PendingFault | None = None  # Set if there is no key for the patch.
        self._may_rename = self._may_change_kind = False

    def strategic_merge(self) -> None:
        file = self._open(self._entry, inline=self._entry.is_inline())
        if file.about_other_kinds:
            return
        if not (documents := self._decrypt(file)):
            raise self._place.error("is empty; write the patch, or take it off the list")
        self._merge_by_name(documents, text_marks=True)

    def patch(self, *, remembers_name: bool = True) -> None:
        """`patchesJson6902` differs only in forgetting a name that it changes."""
        entry = self._entry
        target = entry["target"]
        if bool(entry["path"]) == bool(entry["patch"]):
            raise entry.error("needs either `path` or `patch`")
        self._may_rename = entry["options"]["allowNameChange"].flag()
        self._may_change_kind = entry["options"]["allowKindChange"].flag()
        if self._may_rename or (target.value is not None and aims_at(target, self._kind)):
            self._reader.visits.spend(len(self._resources.gaps))
            for gap in self._resources.gaps:  # It may rename what they hide.
                gap.mentions = None
        given, inline = entry["path"] or entry["patch"], bool(entry["patch"])
        if target.value is None:
            if not (file := self._open(given, inline=inline)).about_other_kinds:
                self._merge_by_name(self._decrypt(file), text_marks=False)
            return
        selected = select(target, self._resources, self._reader)
        self._reader.trace.mark_targeted()
        try:
            file = self._open(given, inline=inline)
            if selected:
                self._apply_to(selected, self._decrypt(file), remembers_name)
            elif self._changes_kind(file.visible):
                self._block([], _CHANGES_KIND.format(self._kind.name), opaque=True)
            elif target["kind"].text() == SECRET.name and target["name"]:
                self._warn_of_idle_patch()
        except Broken as error:
            if aims_at(target, self._kind):
                self._resources.report(PendingFault(error.problem, opaque=bool(selected)), selected)
        for resource in selected:
            self._reader.trace.patched(resource, resource in self._resources)

    def _open(self, given: Field, *, inline: bool) -> PatchFile:
        file = PatchFile(given, self._folder, self._reader, inline=inline)
        self._place = file.place
        return file

    def _decrypt(self, file: PatchFile) -> list[Any]:
        documents, self._locked = file.decrypt()
        if self._locked:
            self._resources.report(self._locked)
        if not documents:
            self._reader.note_blank(self._place.file, self._resources)
        return documents

    def _changes_kind(self, documents: list[Any]) -> bool:
        edits = [edit for each in documents if isinstance(each, list) for edit in each]
        kinds = [
            edit.get("value")
            for edit in edits
            if isinstance(edit, dict) and edit.get("path") == "/kind" and edit.get("op") != "test"
        ]
        if self._may_change_kind:
            kinds += [each.get("kind") for each in documents if isinstance(each, dict)]
        return self._kind.name in kinds and self._entry["target"]["kind"].text() != self._kind.name

    def _apply_to(self, selected: list[Resource], documents: list[Any], remembers: bool) -> None:
        if not documents:
            return
        if len(documents) > 1 or not isinstance(patch := documents[0], dict | list):
            raise self._place.error("must be one patch, because it has a `target`")
        if isinstance(patch, list):
            self._edit(selected, patch, remembers)
        elif has_sealed_identity(patch):
            note_sealed(self._place.file, self._resources, self._reader)
        elif not patch.get("kind") or not has_name(patch):
            raise self._place.error("needs a `kind` and a `metadata.name`, even with a `target`")
        else:
            self._merge(selected, self._with_text_marks(patch))

    def _merge_by_name(self, documents: list[Any], *, text_marks: bool) -> None:
        """Each document finds its object by its own kind, name and namespace."""
        if not all(isinstance(each, dict) for each in documents):
            raise self._place.error("is not a strategic-merge patch, so it needs a `target`")
        for patch in detect.manifests(documents):
            self._reader.visits.spend()
            if has_sealed_identity(patch):
                note_sealed(self._place.file, self._resources, self._reader)
            elif is_other_kind(patch, self._kind):
                continue
            elif not is_well_formed(patch, self._kind):
                raise self._place.error(
                    f"needs `apiVersion: v1`, `kind: {self._kind.name}`, a `metadata.name`, and "
                    "mappings for labels, annotations and data"
                )
            elif len(found := self._resources.find(id_of(patch))) == 1:
                self._merge(found, self._with_text_marks(patch) if text_marks else patch)
                self._reader.trace.patched(found[0], found[0] in self._resources, id_of(patch))
            elif found:
                self._block(found, f"matches more than one {self._kind.name}; give it a `target`")
            elif not self._resources.has_sealed_names:
                self._unmatched(patch)

    def _unmatched(self, patch: Body) -> None:
        """Blocks the objects that the patch may be meant for, so that none is applied unpatched."""
        resources = self._resources
        namesakes = resources.named(id_of(patch).name)
        self._reader.visits.spend(len(namesakes))
        self._reader.trace.note(id_of(patch))
        if (resources.gaps or resources.has_remote) and not namesakes:
            return
        fault = self._block(
            namesakes, f"matches no {self._kind.name}; correct its name and namespace, or remove it"
        )
        if not namesakes:
            resources.block_all(fault)
        if self._kind == SECRET and (body := placeholder(patch)):
            resources.add(Resource(self._place.file, body, faults=[fault]))

    def _with_text_marks(self, patch: Body) -> Body:
        """Except in a `patches` entry without a target, kustomize turns these into text first."""
        metadata = dict(patch["metadata"])
        for section in ("labels", "annotations"):
            marks = metadata.pop(section, None)
            if not marks or not isinstance(marks, dict):
                continue
            if None in marks.values():
                self._warn(
                    f'sets {section} to the text "null", as kustomize does here; '
                    "to remove one, use a JSON patch"
                )
            metadata[section] = {k: "null" if v is None else v for k, v in as_text(marks).items()}
        return {**patch, "metadata": metadata}

    def _merge(self, selected: list[Resource], patch: Body) -> None:
        if self._may_change_kind and patch["kind"] != self._kind.name:
            raise self._place.error(_CHANGES_KIND.format(self._kind.name))
        if self._resources.has_remote and TAKE_OVER in str(patch.get("metadata")):
            self._warn_of_wide_handover()
        directive = patch.get(merging.DIRECTIVE)
        if directive == "replace":
            self._warn("is ignored, as by kustomize; move `$patch: replace` under the data's field")
        elif directive == "delete":
            for resource in selected:
                if self._locked:
                    resource.faults.append(self._locked)
                elif not resource.faults:
                    self._resources.remove(resource)
        else:
            self._reader.visits.spend(len(selected) * size_of(patch))
            self._change(selected, lambda each: self._merged(each, patch), self._may_rename)

    def _warn_of_idle_patch(self) -> None:
        """Kustomize skips it, so the values that it should replace would be applied."""
        resources = self._resources
        if not (resources.gaps or resources.has_remote or resources.has_sealed_names):
            message = "matches no Secret, so the patch is not applied; correct it, or remove it"
            self._reader.warn(self._entry.file, str(self._entry["target"].error(message)))

    def _warn_of_wide_handover(self) -> None:
        target = self._entry["target"] if isinstance(self._entry.value, dict) else None
        if target and not target["name"]:
            self._warn(
                "also hands over any Secrets of the charts or remote bases in this build, and "
                "nothing would deliver those; give its `target` the `name` of your own Secrets"
            )

    def _merged(self, resource: Resource, patch: Body) -> Body:
        if self._may_rename or self._may_change_kind:
            resource.remember_name()
        own = resource.body["metadata"]
        noted = {**own, "annotations": {**resource.marks("annotations"), _NOTES: ""}}
        changes = {key: value for key, value in patch.items() if key not in ("apiVersion", "kind")}
        merged = merging.merge({**resource.body, "metadata": noted}, changes)
        metadata = merged.setdefault("metadata", {})
        annotations = metadata.get("annotations")
        if isinstance(annotations, dict) and _NOTES in annotations:
            del annotations[_NOTES]
        else:
            resource.former, resource.hashed = (), False
        metadata["name"] = (patch["metadata"] if self._may_rename else own)["name"]
        metadata["namespace"] = own.get("namespace")
        return dict(merged)

    def _edit(self, selected: list[Resource], operations: list[Any], remembers: bool) -> None:
        def edited(resource: Resource) -> Any:
            if remembers:
                resource.remember_name()
            # Those notes of kustomize's also mean that there are always annotations to add to.
            resource.set_metadata(annotations=resource.marks("annotations"))
            self._reader.visits.spend(len(operations) * size_of(resource.body))
            return merging.apply_operations(resource.body, operations)

        self._change(selected, edited, merging.may_rename(operations))

    def _change(
        self, selected: list[Resource], change: Callable[[Resource], Body], may_rename: bool
    ) -> None:
        for resource in selected:
            self._reader.visits.spend(size_of(resource.body))
            if self._locked:
                resource.faults.append(self._locked)
            try:
                self._adopt(resource, change(resource))
            except Unreadable as error:
                if self._resources.has_sealed_names:  # It may build on a patch that was not read.
                    self._warn(f"was not applied without keys: {error}")
                elif may_rename or not resource.faults:  # A placeholder lacks the data.
                    self._block([resource], str(error), opaque=may_rename)

    def _adopt(self, resource: Resource, body: Body) -> None:
        if not self._kind.matches(body):
            raise Unreadable(_CHANGES_KIND.format(self._kind.name))
        if not is_well_formed(body, self._kind):
            raise Unreadable("leaves an object with no name, or a field of the wrong shape; fix it")
        for section in SECTIONS:
            old = resource.body.get(section) or {}
            changed = [k for k, v in (body.get(section) or {}).items() if old.get(k) is not v]
            resource.key_files |= dict.fromkeys(changed, self._place.file)
        resource.other_files[self._place.file] = None
        resource.remember_marks()
        resource.body = body
        self._resources.index(resource)

    def _warn(self, message: str) -> None:
        self._reader.warn(self._place.file, str(self._place.error(message)))

    def _block(
        self, resources: Sequence[Resource], message: str, *, opaque: bool = False
    ) -> PendingFault:
        fault = PendingFault(self._place.error(message).problem, opaque=opaque)
        self._resources.report(fault, resources)
        return fault
