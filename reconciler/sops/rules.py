"""The creation rules of a `.sops.yaml`: which keys a file at some path should have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable
from reconciler.sops.metadata import Lock, Recipients, WrappedKey
from reconciler.sops.selection import RULE_NAMES, compile_regex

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
# How a key group names the fields that `metadata.KINDS` lists.
RULE_FIELDS = {
    "kms": ("arn", "role", "aws_profile"),
    "gcp_kms": ("resource_id",),
    "hckms": ("key_id",),
    "azure_kv": ("vaultUrl", "key", "version"),
}
_MOST_GROUPS = 255


class NoRule(Unreadable):
    """A .sops.yaml applies to the path, but none of its creation rules gives it a key."""


class Rule(NamedTuple):
    """How a new file is encrypted."""

    keys: Lock  # Its keys hold no data key yet.
    options: Mapping[str, object]  # The fields of the sops block that say what is encrypted.
    indent: int = 4


@dataclass(frozen=True, slots=True)
class CreationRules:
    """Paths start at the folder of the .sops.yaml. The first rule that matches is used."""

    _rules: tuple[tuple[Callable[[str], bool], Rule], ...]

    def recipients(self, path: str) -> Recipients | None:
        """Returns the recipients in the form of `SopsFile.recipients`. None if no rule matches."""
        rule = self._first(path)
        return rule.keys.recipients if rule else None

    def rule(self, path: str) -> Rule | None:
        """Returns None if no rule gives the path a key. Raises `Unreadable` if sops would."""
        rule = self._first(path)
        if not rule or not rule.keys.groups:
            return None
        if len(given := [name for name in RULE_NAMES if name in rule.options]) > 1:
            raise Unreadable(f"a rule has both {given[0]} and {given[1]}; keep one of them")
        groups, threshold = len(rule.keys.groups), rule.keys.threshold
        if groups > 1 and not 2 <= threshold <= groups <= _MOST_GROUPS:
            raise Unreadable(f"a rule's shamir_threshold must be from 2 to {groups}; correct it")
        return rule

    def _first(self, path: str) -> Rule | None:
        return next((rule for matches, rule in self._rules if matches(path)), None)


def find(path: Path) -> tuple[Path, Rule]:
    """Returns the nearest .sops.yaml above a file, and its rule for that file."""
    path = path.resolve()
    config = next((c for folder in path.parents if (c := folder / FILE_NAME).is_file()), None)
    if config is None:
        raise Unreadable(f"no {FILE_NAME} applies to it; run `reconcile init` to write one")
    try:
        rule = read(config.read_bytes()).rule(str(path.relative_to(config.parent)))
    except OSError as error:
        raise Unreadable(f"{config} cannot be read ({error.strerror})") from None
    except Unreadable as error:
        raise Unreadable(f"{config}: {error}") from None
    if not rule:
        raise NoRule(f"no creation rule of {config} gives it a key; add one")
    return config, rule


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
        wanted = tuple(filter(None, (_distinct(_keys(group, where)) for group in groups)))
        given = rule.get("shamir_threshold")
        threshold = given if given and type(given) is int and len(wanted) > 1 else len(wanted)
        rules.append((matches, Rule(Lock(wanted, threshold), _options(rule), _indent(config))))
    return CreationRules(tuple(rules))


def _options(rule: Mapping[str, Any]) -> dict[str, object]:
    options: dict[str, object] = {name: str(rule[name]) for name in RULE_NAMES if rule.get(name)}
    options = options or {"unencrypted_suffix": "_unencrypted"}
    return options | ({"mac_only_encrypted": True} if rule.get("mac_only_encrypted") else {})


def _indent(config: Any) -> int:
    for name in ("stores", "yaml", "indent"):
        config = config.get(name) if isinstance(config, dict) else None
    return config if config in range(2, 10) and type(config) is int else 4


def _mappings(given: object, where: str) -> list[dict[str, Any]]:
    if given is None:
        return []
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise Unreadable(f"{where} is not a list of mappings; start each entry with a dash")
    return given


def _distinct(keys: Iterator[WrappedKey]) -> tuple[WrappedKey, ...]:
    return tuple({(key.kind, key.id, key.context): key for key in keys}.values())


def _keys(group: dict[str, Any], where: str) -> Iterator[WrappedKey]:
    for merged in _mappings(group.get("merge"), f"{where}: merge"):
        yield from _keys(merged, where)
    profile = str(group.get("aws_profile") or "")
    for name, kind in _KINDS.items():
        given = group.get(name) or []
        for entry in given if isinstance(given, list) else [given]:
            if isinstance(entry, str):
                for text in filter(None, map(str.strip, entry.split(","))):
                    yield WrappedKey(kind, _names(kind, text, profile), "")
            elif isinstance(entry, dict) and kind in RULE_FIELDS:
                names = tuple(str(entry.get(field) or "") for field in RULE_FIELDS[kind])
                context = entry["context"] if isinstance(entry.get("context"), dict) else {}
                yield WrappedKey(kind, names, "", tuple((k, str(v)) for k, v in context.items()))
            else:
                raise Unreadable(f"{where}: an entry under {name} is not text; put it in quotes")


def _names(kind: str, text: str, aws_profile: str) -> tuple[str, ...]:
    """Splits a key's one-line form into the fields of `metadata.KINDS`."""
    match kind:
        case "kms":
            arn, sign, role = text.partition("+arn:")
            return arn, sign[1:] + role, aws_profile
        case "azure_kv":
            vault, _, key = text.partition("/keys/")
            return vault, *key.partition("/")[::2]
        case "hc_vault":
            address, _, path = text.partition("/v1/")
            return address, *path.rpartition("/keys/")[::2]
    return (text,)
