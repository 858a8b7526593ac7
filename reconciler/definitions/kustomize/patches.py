"""`patches`, `patchesStrategicMerge` and `patchesJson6902`."""

from collections.abc import Callable, Sequence
from typing import Any

from reconciler.definitions import detect
from reconciler.definitions.detect import has_sealed_identity
from reconciler.definitions.kustomize import merging
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.manifests import note_sealed
from reconciler.definitions.kustomize.patch_files import PatchFile
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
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
from reconciler.definitions.kustomize.targets import aims_at_secrets, as_text, select
from reconciler.model.errors import Unreadable

# Kustomize keeps former names and the wish for a hash in annotations, so a merge that replaces
# all annotations makes it forget them. This one stands in for those during a merge.
_NOTES = "internal.config.kubernetes.io/notes"
_CHANGES_KIND = "changes a kind to or from Secret, which is not supported; define it as a Secret"


class Patcher:
    """Applies one entry of a kustomization to a pile. Raises if it cannot tell to which Secrets."""

    def __init__(self, entry: Field, folder: str, pile: ResourceSet, reader: Reader) -> None:
        self._entry, self._folder, self._pile, self._reader = entry, folder, pile, reader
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
        if self._may_rename or (target.value is not None and aims_at_secrets(target)):
            self._reader.visits.spend(len(self._pile.gaps))
            for gap in self._pile.gaps:  # It may rename what they hide.
                gap.mentions = None
        given, inline = entry["path"] or entry["patch"], bool(entry["patch"])
        if target.value is None:
            if not (file := self._open(given, inline=inline)).about_other_kinds:
                self._merge_by_name(self._decrypt(file), text_marks=False)
            return
        selected = select(target, self._pile, self._reader)
        try:
            file = self._open(given, inline=inline)
            if selected:
                self._apply_to(selected, self._decrypt(file), remembers_name)
            elif self._makes_secrets(file.visible):
                self._spoil([], _CHANGES_KIND, opaque=True)
        except Broken as error:
            if aims_at_secrets(target):
                self._pile.report(PendingFault(error.problem, opaque=bool(selected)), selected)

    def _open(self, given: Field, *, inline: bool) -> PatchFile:
        file = PatchFile(given, self._folder, self._reader, inline=inline)
        self._place = file.place
        return file

    def _decrypt(self, file: PatchFile) -> list[Any]:
        documents, self._locked = file.decrypt()
        if self._locked:
            self._pile.report(self._locked)
        return documents

    def _makes_secrets(self, documents: list[Any]) -> bool:
        edits = [edit for each in documents if isinstance(each, list) for edit in each]
        kinds = [
            edit.get("value")
            for edit in edits
            if isinstance(edit, dict) and edit.get("path") == "/kind" and edit.get("op") != "test"
        ]
        if self._may_change_kind:
            kinds += [each.get("kind") for each in documents if isinstance(each, dict)]
        return "Secret" in kinds and self._entry["target"]["kind"].text() != "Secret"

    def _apply_to(self, selected: list[Resource], documents: list[Any], remembers: bool) -> None:
        if not documents:
            return
        if len(documents) > 1 or not isinstance(patch := documents[0], dict | list):
            raise self._place.error("must be one patch, because it has a `target`")
        if isinstance(patch, list):
            self._edit(selected, patch, remembers)
        elif has_sealed_identity(patch):
            note_sealed(self._place.file, self._pile, self._reader)
        elif not patch.get("kind") or not has_name(patch):
            raise self._place.error("needs a `kind` and a `metadata.name`, even with a `target`")
        else:
            self._merge(selected, self._with_text_marks(patch))

    def _merge_by_name(self, documents: list[Any], *, text_marks: bool) -> None:
        """Each document finds its Secret by its own kind, name and namespace."""
        if not all(isinstance(each, dict) for each in documents):
            raise self._place.error("is not a strategic-merge patch, so it needs a `target`")
        for patch in detect.manifests(documents):
            self._reader.visits.spend()
            if has_sealed_identity(patch):
                note_sealed(self._place.file, self._pile, self._reader)
            elif patch.get("kind") and not detect.is_secret(patch):
                continue
            elif not is_well_formed(patch):
                raise self._place.error(
                    "needs `apiVersion: v1`, `kind: Secret`, a `metadata.name`, and mappings "
                    "for labels, annotations and data"
                )
            elif len(found := self._pile.find(id_of(patch))) == 1:
                self._merge(found, self._with_text_marks(patch) if text_marks else patch)
            elif found:
                self._spoil(found, "matches more than one Secret; give it a `target`")
            elif not self._pile.has_sealed_names:
                self._unmatched(patch)

    def _unmatched(self, patch: Body) -> None:
        """Its Secret may have been renamed or moved, and must not go out unpatched."""
        pile = self._pile
        namesakes = pile.named(id_of(patch).name)
        self._reader.visits.spend(len(namesakes))
        if pile.gaps and not namesakes:
            return
        trouble = self._spoil(
            namesakes, "matches no Secret; correct its name and namespace, or remove it"
        )
        if not namesakes:
            pile.spoil_all(trouble)
        if body := placeholder(patch):
            pile.add(Resource(self._place.file, body, troubles=[trouble]))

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
        if self._may_change_kind and patch["kind"] != "Secret":
            raise self._place.error(_CHANGES_KIND)
        directive = patch.get(merging.DIRECTIVE)
        if directive == "replace":
            self._warn("is ignored, as by kustomize; move `$patch: replace` under the data's field")
        elif directive == "delete":
            for resource in selected:
                if self._locked:
                    resource.troubles.append(self._locked)
                elif not resource.troubles:
                    self._pile.remove(resource)
        else:
            self._reader.visits.spend(len(selected) * size_of(patch))
            self._change(selected, lambda each: self._merged(each, patch), self._may_rename)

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
                resource.troubles.append(self._locked)
            try:
                self._adopt(resource, change(resource))
            except Unreadable as error:
                if self._pile.has_sealed_names:  # It may build on a patch that was not read.
                    self._warn(f"was not applied without keys: {error}")
                elif may_rename or not resource.troubles:  # A placeholder lacks the data.
                    self._spoil([resource], str(error), opaque=may_rename)

    def _adopt(self, resource: Resource, body: Body) -> None:
        if (body.get("apiVersion"), body.get("kind")) != ("v1", "Secret"):
            raise Unreadable(_CHANGES_KIND)
        if not is_well_formed(body):
            raise Unreadable("leaves a Secret with no name, or a field of the wrong shape; mend it")
        for section in SECTIONS:
            old = resource.body.get(section) or {}
            changed = [k for k, v in (body.get(section) or {}).items() if old.get(k) is not v]
            resource.key_files |= dict.fromkeys(changed, self._place.file)
        resource.other_files[self._place.file] = None
        resource.body = body
        self._pile.index(resource)

    def _warn(self, message: str) -> None:
        self._reader.warn(self._place.file, str(self._place.error(message)))

    def _spoil(
        self, resources: Sequence[Resource], message: str, *, opaque: bool = False
    ) -> PendingFault:
        trouble = PendingFault(self._place.error(message).problem, opaque=opaque)
        self._pile.report(trouble, resources)
        return trouble
