"""The text of a first .sops.yaml."""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping

from reconciler.sops.metadata import Recipients

_MANIFEST = r"\.(ya?ml|json)$"


def sops_config_text(recipients: Recipients) -> str:
    return _text({"": recipients})


def sops_config_for(files: Mapping[str, Recipients]) -> str:
    """Where files differ, each folder keeps its own recipients: none may gain a reader."""
    if len(set(files.values())) == 1:
        return sops_config_text(next(iter(files.values())))
    by_folder: dict[str, set[Recipients]] = {}
    for path, recipients in files.items():
        by_folder.setdefault(posixpath.dirname(path), set()).add(recipients)
    scopes = {}
    for path, recipients in sorted(files.items()):
        folder = posixpath.dirname(path)
        if len(by_folder[folder]) > 1:
            scopes[f"^{_escaped(path)}$"] = recipients
        else:
            scopes[f"^{_escaped(folder + '/').lstrip('/')}[^/]+"] = recipients
    return _text(scopes)


def _text(scopes: Mapping[str, Recipients]) -> str:
    lines = [
        "# Who can decrypt the files that sops encrypts here. The first rule that matches is used.",
        "# A manifest keeps its name and namespace readable; any other file is encrypted whole.",
        "creation_rules:",
    ]
    for scope, recipients in scopes.items():
        if scope.endswith("$"):
            rules = [(scope, scope.endswith((".yaml$", ".yml$", ".json$")))]
        else:
            rules = [(scope + _MANIFEST, True), (f"{scope or '.*'}$", False)]
        for pattern, is_manifest in rules:
            lines.append("  - path_regex: '{}'".format(pattern.replace("'", "''")))
            lines += ["    encrypted_regex: ^(data|stringData)$"] if is_manifest else []
            lines += _keys(recipients)
    return "\n".join(lines) + "\n"


def _keys(recipients: Recipients) -> Iterator[str]:
    yield "    key_groups:"
    for group in recipients:
        for index, kind in enumerate(sorted({kind for kind, _ in group})):
            yield f"      {' ' if index else '-'} {kind.replace('azure_kv', 'azure_keyvault')}:"
            for key in sorted(key for its_kind, key in group if its_kind == kind):
                yield f"          - {json.dumps(_entry(kind, key))}"


def _entry(kind: str, key: str) -> object:
    match kind:
        case "kms":
            arn, sign, role = key.partition("+arn:")
            return {"arn": arn, "role": f"arn:{role}"} if sign else {"arn": arn}
        case "gcp_kms":
            return {"resource_id": key}
        case "hckms":
            return {"key_id": key}
        case "azure_kv":
            vault, _, name = key.partition("/keys/")
            return {"vaultUrl": vault, "key": name, "version": ""}
    return key


def _escaped(path: str) -> str:
    """For Go, which refuses some of the escapes that `re.escape` writes."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", path).replace("\n", r"\n")
