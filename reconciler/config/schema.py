"""The JSON Schema of the operator's file: `python -m reconciler.config.schema`."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from reconciler.config.fields import Section
from reconciler.config.settings import Settings


class _Described(GenerateJsonSchema):
    """Adds field docstrings. pydantic's `use_attribute_docstrings` costs 30 ms at each start."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        for section in reversed(schema["cls"].__mro__):
            if issubclass(section, Section):
                for name, text in _docstrings(section):
                    result["properties"][name]["description"] = inspect.cleandoc(text)
        return result


def _docstrings(section: type[Section]) -> Iterator[tuple[str, str]]:
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                yield section.model_fields[name].alias or name, text


def schema_text() -> str:
    fields = Settings.model_json_schema(schema_generator=_Described)
    return json.dumps({"$schema": _Described.schema_dialect, **fields}, indent=2)


if __name__ == "__main__":
    print(schema_text())
