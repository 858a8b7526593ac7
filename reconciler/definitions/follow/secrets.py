"""The Secrets of one object's build, turned into definitions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from reconciler.definitions.contents import Claim, Contents, Fault, sealed_contents
from reconciler.definitions.detect import claim_of, has_sealed_identity
from reconciler.definitions.follow.handover import Handover, Tool, read_handover
from reconciler.definitions.follow.tree import Node, Tree
from reconciler.definitions.follow.variables import Filled, first_unresolved
from reconciler.definitions.kustomize.built import Built
from reconciler.definitions.kustomize.output import MERGE_NOTE, document_of
from reconciler.definitions.kustomize.resources import Body, Resource
from reconciler.definitions.manifest import define
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.marks import TAKE_OVER


def add_secrets(
    tree: Tree,
    node: Node,
    built: Built,
    tool: Tool,
    finish: Callable[[Body], Filled],
    namespace: str | None = None,
) -> list[Body]:
    """Adds them to the tree, and returns the bodies of those that reach the cluster.

    `finish` does what the tool does to a Secret after the build. `namespace` fills gaps in claims.
    """
    for fault in built.output.faults:
        claims = tuple(replace(it, namespace=it.namespace or namespace) for it in fault.claims)
        tree.add_fault(node, replace(fault, claims=claims))
        if node.suspended:
            _leave_alone(tree, claims, node.suspended)
    for resource in built.output.left_alone:
        _note_left_alone(tree, finish(resource.body).body, MERGE_NOTE)
    if node.suspended:
        bodies = (finish(resource.body).body for resource in built.output.resources)
        _leave_alone(tree, map(claim_of, bodies), node.suspended)
        return []
    tree.warnings += built.warnings
    delivered = []
    for resource in built.output.resources:
        filled = finish(resource.body)
        try:
            handover = read_handover(filled.body, tool, was_create_only=resource.was_create_only)
        except Unreadable as error:
            tree.add_fault(node, _fault(resource, filled.body, str(error), invalid=True))
            continue
        if handover.is_released and not handover.is_offered:
            cause = (
                f'{tool.name} is told to leave it alone; to hand it over, add {TAKE_OVER}: "true"'
            )
            _note_left_alone(tree, filled.body, cause)
            continue
        delivered.append(filled.body)
        contents = _defined(tree, node, resource, filled, handover, tool)
        tree.definitions += contents.definitions
        tree.warnings += contents.warnings
        tree.warnings += _unread_amendments(tree, contents, tool)
        for fault in contents.faults:
            tree.add_fault(node, fault)
    return delivered


def _unread_amendments(tree: Tree, contents: Contents, tool: Tool) -> Iterator[Problem]:
    for it in contents.definitions:
        for path in () if it.steering.take_over else (it.file, *it.other_files):
            for amendment in tree.layer.files.amendments.of(path)[-1:]:
                message = (
                    f"{tool.name} applies this Secret, and Flux and Argo CD do not read "
                    "amendments: they use the old value, also as a variable, until `reconcile fold`"
                )
                yield Problem.about(it.name, amendment, message)


def _defined(
    tree: Tree, node: Node, resource: Resource, filled: Filled, handover: Handover, tool: Tool
) -> Contents:
    """Returns the same objects as last time if nothing has changed, which spares later stages."""
    inputs = (handover, filled.variables)
    known = resource.defined.get(node.chain)
    if not known or known[0] != inputs:
        known = inputs, _define(tree, node, resource, filled, handover, tool)
        resource.defined[node.chain] = known
    return known[1]


def _define(
    tree: Tree, node: Node, resource: Resource, filled: Filled, handover: Handover, tool: Tool
) -> Contents:
    body, settings = handover.body, tree.layer.settings
    if missing := first_unresolved(body):
        place, text = missing
        return Contents(faults=(_fault(resource, body, f"{place} {text.reason}", text.invalid),))
    if has_sealed_identity(body):
        return sealed_contents(resource.file)
    document = replace(document_of(resource), body=body)
    # Its secret part is in the variable, so the rest may stand in clear.
    defined = define(
        [document], allow_plaintext=settings.allow_plaintext or filled.has_variable_value
    )
    if not defined.definitions:
        return defined
    (definition,) = defined.definitions
    if not (definition.namespace or definition.placement.fans_out or tree.layer.entry.namespace):
        message = f"neither its file nor its object gives a namespace, which {tool.name} needs too"
        return Contents(faults=(_fault(resource, body, f"{message}; add one", invalid=True),))
    warnings = defined.warnings
    if handover.is_offered and handover.is_released:
        definition = replace(definition, steering=replace(definition.steering, take_over=tool.name))
    elif handover.is_offered:
        message = f"it is not taken over while {tool.name} applies it; add {tool.release_mark}"
        warnings += (Problem.about(definition.name, definition.file, message),)
    definition = replace(definition, objects=node.chain, variables=tuple(filled.variables.items()))
    return Contents((definition,), (), warnings)


def _fault(resource: Resource, body: Body, message: str, invalid: bool) -> Fault:
    if claim := claim_of(body):
        return Fault(Problem.about(claim.name, resource.file, message), (claim,), invalid=invalid)
    return Fault(Problem.about(None, resource.file, message), opaque=True, invalid=invalid)


def _note_left_alone(tree: Tree, body: Body, cause: str) -> None:
    if claim := claim_of(body):
        tree.note(f"Secret {claim.namespace}/{claim.name}", cause)
        _leave_alone(tree, [claim], cause)


def _leave_alone(tree: Tree, claims: Iterable[Claim | None], cause: str) -> None:
    tree.left_alone |= dict.fromkeys(filter(None, claims), cause)
