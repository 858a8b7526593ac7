"""The creation rules of a `.sops.yaml`: which keys a file at some path should have."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable
from reconciler.sops.metadata import Recipients, key_id
from reconciler.sops.selection import compile_regex

FILE_NAME = ".sops.yaml"

# A rule and a key group spell some kinds differently.
_KINDS = {
    "age": "age",
    "pgp": "pgp",
    "kms": "kms",
    "gcp_kms": "gcp_kms",
    "hckms": "hckms",
    "azure_keyvault": "azure_kv",
    "hc_vault": "hc_vault",
    "hc_vault_transit_uri": "hc_vault",
}
_FIELDS = {
    "kms": ("arn", "role"),
    "gcp_kms": ("resource_id",),
    "hckms": ("key_id",),
    "azure_kv": ("vaultUrl", "key"),
}


@dataclass(frozen=True, slots=True)
class CreationRules:
    _rules: tuple[tuple[Callable[[str], bool], Recipients], ...]

    def recipients(self, path: str) -> Recipients | None:
        """Returns the recipients of the first matching rule, in the form of `SopsFile.recipients`.

        `path` starts at the folder of the .sops.yaml. None if no rule matches.
        """
        return next((wanted for matches, wanted in self._rules if matches(path)), None)


def read(raw: bytes) -> CreationRules:
    """Parses a .sops.yaml. Raises `Unreadable` if sops could not use it either."""
    config = next((document for document in load_documents(raw) if document is not None), {})
    if not isinstance(config, dict):
        raise Unreadable("is not a mapping; start it with creation_rules:")
    rules = []
    for number, rule in enumerate(_mappings(config.get("creation_rules"), "creation_rules")):
        where = f"creation_rules[{number}]"
        matches = compile_regex(str(rule.get("path_regex") or ""))
        if matches is None:
            raise Unreadable(
                f"{where}.path_regex is not valid in Go's syntax, which has no lookahead or "
                "backreferences; rewrite it"
            )
        groups = _mappings(rule.get("key_groups"), f"{where}.key_groups") or [rule]
        wanted = (frozenset(_keys(group, where)) for group in groups)
        rules.append((matches, tuple(group for group in wanted if group)))
    return CreationRules(tuple(rules))


def _mappings(given: object, where: str) -> list[dict[str, Any]]:
    if given is None:
        return []
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise Unreadable(f"{where} is not a list of mappings; start each entry with a dash")
    return given


def _keys(group: dict[str, Any], where: str) -> Iterator[tuple[str, str]]:
    for merged in _mappings(group.get("merge"), f"{where}: merge"):
        yield from _keys(merged, where)
    for name, kind in _KINDS.items():
        given = group.get(name) or []
        for entry in given if isinstance(given, list) else [given]:
            if isinstance(entry, str):
                yield from ((kind, _id(kind, text)) for text in entry.split(",") if text.strip())
            elif isinstance(entry, dict) and kind in _FIELDS:
                yield kind, key_id(kind, *(str(entry.get(field) or "") for field in _FIELDS[kind]))
            else:
                raise Unreadable(f"{where}: an entry under {name} is not text; put it in quotes")


def _id(kind: str, text: str) -> str:
    text = text.strip()
    if kind == "azure_kv":
        vault, _, key = text.partition("/keys/")
        return key_id(kind, vault, key.partition("/")[0])
    # An ARN with its role, and a Vault key's URI, are ids as they stand.
    return text if kind in {"kms", "hc_vault"} else key_id(kind, text)
