"""What happens to a Secret as Flux applies it."""

from collections.abc import Mapping

from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.resources import SECTIONS, Body
from reconciler.model.value import Ciphertext, SecretText


def with_metadata(body: Body, common: Mapping[str, Mapping[str, Field]]) -> Body:
    if not any(common.values()):
        return body
    metadata = body["metadata"]
    marks = {
        section: {**(metadata.get(section) or {}), **{key: it.value for key, it in added.items()}}
        for section, added in common.items()
    }
    return {**body, "metadata": {**metadata, **marks}}


def with_blanks_filled(body: Body) -> Body:
    """A server-side apply stores a key without a value as empty.

    A file in clear may instead have been cut short at that key, so there it stays an error.
    """
    sections = {name: body[name] for name in SECTIONS if body.get(name)}
    values = [value for section in sections.values() for value in section.values()]
    if None not in values or not any(isinstance(it, SecretText | Ciphertext) for it in values):
        return body
    return {**body} | {
        name: {key: "" if value is None else value for key, value in section.items()}
        for name, section in sections.items()
    }
