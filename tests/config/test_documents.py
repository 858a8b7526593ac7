"""The example, the schema and the manual say what the code does."""

import json
import re
from pathlib import Path
from typing import get_args

import jsonschema
import pytest
import yaml
from pydantic import BaseModel

from reconciler.cluster import api, scrub, throttle
from reconciler.config.load import load_config
from reconciler.config.schema import schema_text
from reconciler.config.settings import Settings
from reconciler.definitions import annotations as steering
from reconciler.definitions import copies
from reconciler.definitions.kustomize import budget, dotenv
from reconciler.engine import execute
from reconciler.model import limits
from reconciler.model.marks import PREFIX
from reconciler.sops import metadata, process, tree
from reconciler.source import links

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "config/example.yaml"


def read(path):
    return (ROOT / path).read_text()


def fields_of(model, prefix=""):
    for name, field in model.model_fields.items():
        path, kinds = (
            prefix + (field.alias or name),
            [field.annotation, *get_args(field.annotation)],
        )
        sections = [it for it in kinds if isinstance(it, type) and issubclass(it, BaseModel)]
        if sections and not path.endswith("[].prune"):
            yield from fields_of(sections[0], path + ("[]." if ... in kinds else "."))
        else:
            yield path, field


def paths_in(node, path=""):
    yield path.lstrip(".")
    if isinstance(node, dict):
        for key, value in node.items():
            yield from paths_in(value, f"{path}.{key}")
    elif isinstance(node, list):
        for item in node:
            yield from paths_in(item, f"{path}[]")


def test_the_example_is_valid_and_sets_every_field():
    assert load_config(EXAMPLE).settings.name == "prod"
    assert dict(fields_of(Settings)).keys() <= set(paths_in(yaml.safe_load(read(EXAMPLE))))


def test_the_schema_is_current_and_accepts_the_example_but_no_typo():
    text, example = read("config/schema.json"), yaml.safe_load(read(EXAMPLE))
    assert text == schema_text() + "\n", "run: python -m reconciler.config.schema"
    jsonschema.validate(example, json.loads(text))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(example | {"prune": {"key": "owned"}}, json.loads(text))


def test_the_manual_has_every_field_with_its_default():
    def shown(field):
        if field.is_required():
            return "required"
        if isinstance(field.default, int):
            return json.dumps(field.default)
        return field.default if isinstance(field.default, str) else ""

    page = read("docs/reference/configuration.md")
    rows = re.findall(r"^\|`(.+?)`\|(.*?)\|`?(.*?)`?\|", page, re.M)
    repeated = tuple(path for path, kind, _ in rows if kind.startswith("like "))
    fields = {path: shown(it) for path, it in fields_of(Settings) if not path.startswith(repeated)}
    assert fields.items() <= {(path, default) for path, _, default in rows}


def test_the_manual_has_every_annotation():
    section = read("docs/reference/definitions.md").split("## Annotations")[1].split("\n## ")[0]
    names = re.findall(r"^\| ?`(.+?)`", section, re.M)
    assert sorted(PREFIX + name for name in names) == sorted(steering.ANNOTATIONS)


def test_the_manual_has_every_limit():
    ours = {
        "FILE_BYTES": "Size of a file",
        "FILES": "Files in the source",
        "PATH_CHARACTERS": "Characters in a path",
        "AGE_KEY_CHARACTERS": "Characters in an age",
        "GLOB_CHARACTERS": "Characters in a glob",
        "YAML_DEPTH": "Nesting of YAML",
        "YAML_NODES": "Keys and values",
        "KUSTOMIZATION_DEPTH": "Nesting of kustomizations",
        "KUSTOMIZATION_STEPS": "Kustomizations, files",
        "OBJECTS": "Flux or Argo CD objects",
        "OBJECT_DEPTH": "Nesting of those objects",
        "TREE_STEPS": "Files and Secrets that all",
        "DERIVED_DEPTH": "Length of a chain of derived",
        "DERIVED_BYTES": "Derived values of",
        "FAN_OUT": "Namespaces that",
        "SECRET_BYTES": "Data of",
        "ANNOTATION_BYTES": "Annotations of",
    }
    assert ours.keys() == set(filter(str.isupper, vars(limits))) - {"MIB"}
    actual = {row: getattr(limits, name) for name, row in ours.items()} | {
        "Links followed": links._MOST_HOPS,
        "Text that aliases": limits.FILE_BYTES,
        "Key entries": metadata.MAX_KEYS,
        "Characters in the keys": tree.MAX_PLACE,
        "One call": process.TIMEOUT_SECONDS,
        "Visits": budget.visits().left,
        "Values in a layer": budget.value_bytes().left,
        "Bytes in a line": dotenv._LONGEST_LINE,
        "Length of a chain of copies": copies._LONGEST_CHAIN,
        "Tries of a request": throttle._TRIES,
        "Tries when": throttle._TRIES_WHEN_ASKED,
        "Wait": throttle._LONGEST_PAUSE,
        "Connecting": api._CONNECT_SECONDS,
        "Plans": execute._PLANS,
        "Characters shown": scrub._LONGEST,
    }
    units, page = {"": 1, "s": 1, "KiB": 1024, "MiB": limits.MIB}, read("docs/reference/limits.md")
    for row, value in actual.items():
        number, unit = re.search(rf"^\| ?{row}.*\| ?([\d,]+) ?(\w*) ?\|", page, re.M).groups()
        assert int(number.replace(",", "")) * units[unit] == value, row
