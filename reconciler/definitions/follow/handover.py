"""The marks that tell Flux or Argo CD to leave a Secret alone, and the one that hands it to us."""

from typing import NamedTuple

from reconciler.definitions.kustomize.resources import Body
from reconciler.model.errors import Unreadable
from reconciler.model.marks import CREATE_ONLY, FLUX, TAKE_OVER
from reconciler.model.value import text_of


class Tool(NamedTuple):
    name: str  # As the planner calls it.
    release_marks: tuple[tuple[str, str], ...]  # With any of these, it does not apply the Secret.

    @property
    def release_mark(self) -> str:
        return "{}: {}".format(*self.release_marks[0])


FLUX_TOOL = Tool("Flux", ((FLUX + "ssa", "Ignore"), (FLUX + "reconcile", "disabled")))
ARGO_TOOL = Tool("Argo CD", (("argocd.argoproj.io/hook", "Skip"),))


class Handover(NamedTuple):
    body: Body  # Without the marks of the handover.
    is_released: bool  # The tool does not apply it.
    is_offered: bool  # It has our `take-over` annotation.


def read_handover(body: Body, tool: Tool, *, was_create_only: bool) -> Handover:
    metadata = body["metadata"]
    marks = {section: dict(metadata.get(section) or {}) for section in ("labels", "annotations")}
    offer = marks["annotations"].pop(TAKE_OVER, None)
    if offer not in (None, "true", "false"):
        raise Unreadable(f'the annotation {TAKE_OVER} must be "true" or "false"')
    found = [
        (section, key)
        for section, given in marks.items()
        for key, value in tool.release_marks
        if text_of(given.get(key)).lower() == value.lower()
    ]
    if not found and offer is None:
        return Handover(body, False, False)
    for section, key in found:
        del marks[section][key]
    if found and was_create_only:
        marks["annotations"].setdefault(CREATE_ONLY, "true")
    return Handover({**body, "metadata": {**metadata, **marks}}, bool(found), offer == "true")
