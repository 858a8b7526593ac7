"""An ApplicationSet's two ways to fill in `{{...}}`: fasttemplate, and Go templates."""

from collections.abc import Callable
from typing import Any

from reconciler.definitions.follow.gotemplate import GoTemplates, MissingKey, TooMuchWork
from reconciler.definitions.follow.template_functions import Unknown, check_size, known
from reconciler.model.errors import Unreadable
from reconciler.model.value import text_of

Parameters = dict[str, Any]


class Dialect:
    def __init__(self, *, is_go: bool, options: list[Any]) -> None:
        self.is_go = is_go
        self._missing_key = text_of(options[-1]).removeprefix("missingkey=") if options else ""
        self._templates = GoTemplates()
        self.spend = self._templates.spend

    def render(
        self, text: str, parameters: Parameters, stand_in: Callable[[Unreadable], str] | None = None
    ) -> str:
        if self.is_go:
            return self._templates.render(text, parameters, self._missing_key, stand_in)
        pieces, position, size = [], 0, 0
        while (start := text.find("{{", position)) >= 0 and (end := text.find("}}", start)) >= 0:
            name = text[start + 2 : end].strip()
            # A whole group can be unknown, as a cluster's annotations are.
            given = parameters.get(name, parameters.get(".".join(name.split(".")[:2]) + ".*"))
            try:
                value = text_of(given) if isinstance(known(given), str) else text[start : end + 2]
            except Unreadable as error:
                if not stand_in:
                    raise
                value = stand_in(error)
            pieces += [text[position:start], value]
            check_size(size := size + len(value))
            position = end + 2
        self.spend(len(pieces) + size // 100)
        return "".join(pieces) + text[position:]

    def fill(self, node: Any, parameters: Parameters) -> Any:
        """A copy with its keys and texts rendered, and `Unknown` for each that fails."""
        self.spend(1)
        if isinstance(node, dict):
            return {
                self.fill(key, parameters): self.fill(it, parameters) for key, it in node.items()
            }
        if isinstance(node, list):
            return [self.fill(it, parameters) for it in node]
        try:
            return self.render(node, parameters) if isinstance(node, str) and "{{" in node else node
        except TooMuchWork:
            raise
        except Unreadable as error:
            return Unknown(str(error))

    def fill_if_possible(self, text: Any, parameters: Parameters) -> Any:
        """Leaves a text that needs other parameters as it is, to be filled in with those."""
        if not self.is_go or not isinstance(text, str):
            return self.fill(text, parameters)
        try:
            return self._templates.render(text, parameters, "error")
        except MissingKey:
            return text
        except Unreadable as error:
            return Unknown(str(error))


def merged(base: Any, over: Any) -> Any:
    """Mappings are merged, at any depth. Of anything else, `over` wins."""
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return type(over)(base | {key: merged(base.get(key), value) for key, value in over.items()})
