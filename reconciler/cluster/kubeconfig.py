"""Kubeconfigs, read as data.

The kubernetes library's loader runs plugins without a timeout, goes on without credentials when
one fails, and leaves client keys in temporary files. So it is not used for this.
"""

import base64
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reconciler.cluster.access import Access, Plugin, normal_server, read_credential
from reconciler.cluster.errors import Unreachable
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable

Entry = Mapping[str, Any]

EXEC_EXTENSION = "client.authentication.k8s.io/exec"

_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_OTHER_LOGINS = ("tokenFile", "exec", "auth-provider")
_ORIGIN = "defined in"  # Added to each entry: its file and its name there.
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Other variables, such as PATH and LD_PRELOAD, would choose what an allowed command runs.
_HARMLESS_VARIABLES = ("AWS_", "AZURE_", "AAD_", "ARM_")


def default_paths() -> list[Path]:
    listed = [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    return (
        [path for path in listed if path.exists()] or listed[:1] or [Path.home() / ".kube/config"]
    )


def parse_document(raw: bytes) -> Any:
    return next(filter(None, load_documents(raw, last_key_wins=True)), {})


class Kubeconfig:
    """One or more kubeconfig files. As in kubectl, the first to define a name wins."""

    def __init__(self, label: str, contents: Sequence[tuple[Path | None, bytes]]) -> None:
        self._label = label
        self.current_context = ""
        self._ambiguous: set[tuple[str, str]] = set()
        self._entries: dict[tuple[str, str], Entry] = {}
        for path, raw in contents:
            with well_formed(label):
                self._add(path, parse_document(raw))

    @classmethod
    def from_files(cls, paths: Sequence[Path]) -> "Kubeconfig":
        label = "the kubeconfig " + os.pathsep.join(map(str, paths))
        return cls(label, [(path, read_credential(path)) for path in paths])

    def access(self, context: str | None, *, with_user: bool = True) -> Access:
        with well_formed(self._label):
            return access_of(*self.cluster_and_user(context, with_user=with_user))

    def cluster_and_user(
        self, context: str | None, *, with_user: bool = True
    ) -> tuple[Entry, Entry]:
        contexts = self._names("context")
        name = context or self.current_context or (contexts[0] if len(contexts) == 1 else "")
        if not name:
            raise Unreachable(
                f"{self._label} has no current context; set `context` for this cluster"
            )
        chosen = self._entry("context", name)
        user = self._entry("user", chosen["user"]) if with_user and chosen.get("user") else {}
        return self._entry("cluster", chosen["cluster"]), user

    def _add(self, path: Path | None, document: Any) -> None:
        self.current_context = self.current_context or _name(document.get("current-context") or "")
        for kind in ("cluster", "user", "context"):
            for item in document.get(kind + "s") or ():
                entry = dict(item.get(kind) or {})
                entry[_ORIGIN] = path and (path, _name(item["name"]))
                if path:
                    entry |= {it: path.parent / entry[it] for it in _PATH_FIELDS if entry.get(it)}
                    if os.sep in (command := (entry.get("exec") or {}).get("command", "")):
                        entry["exec"] = {
                            **entry["exec"],
                            "command": str(path.parent.absolute() / command),
                        }
                key = kind, _name(item["name"])
                first = self._entries.setdefault(key, entry)
                if first != entry and first[_ORIGIN] == entry[_ORIGIN]:
                    self._ambiguous.add(key)

    def _names(self, kind: str) -> list[str]:
        return [name for entry_kind, name in self._entries if entry_kind == kind]

    def _entry(self, kind: str, name: object) -> Entry:
        if (kind, _name(name)) not in self._entries:
            known = ", ".join(self._names(kind)[:10]) or "none"
            raise Unreachable(f"{self._label} has no {kind} {name}; use one that it has ({known})")
        if (kind, _name(name)) in self._ambiguous:
            raise Unreachable(f"{self._label} defines the {kind} {name} twice; remove one of them")
        return self._entries[kind, _name(name)]


@contextmanager
def well_formed(label: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Unreachable(f"{label}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Unreachable(f"{label} is malformed; check it with `kubectl config view`") from None


def inline_access(cluster: Entry, user: Entry, allow_exec: Collection[str], label: str) -> Access:
    """Checks discovered credentials, which must not make us read files or run programs."""
    for field in (*_PATH_FIELDS, "auth-provider"):
        if cluster.get(field) or user.get(field):
            raise Unreachable(f"{label} uses {field}; discovered credentials must be inline")
    access = access_of(cluster, user)
    if not access.server.startswith("https:"):
        raise Unreachable(f"{label} has a server without TLS; use an https address")
    if plugin := access.plugin:
        access = replace(access, plugin=replace(plugin, interactive_mode="Never", hint=""))
        if plugin.command not in allow_exec:
            raise Unreachable(
                f"{label} runs the command {plugin.command[:80]}; use inline credentials, "
                "set `auth` for an EKS, GKE or AKS identity, or list the command "
                "under `allow_exec` in this discovery entry"
            )
        for name, _ in plugin.environment:
            if not name.startswith(_HARMLESS_VARIABLES):
                raise Unreachable(f"{label} sets {name[:80]} for its command; remove that")
    return access


def access_of(cluster: Entry, user: Entry) -> Access:
    with _field("`server` is not an http(s) address; correct it"):
        server = normal_server(cluster["server"])
    if server.startswith("http:"):  # Like kubectl, we send no credentials in clear.
        user = {field: it for field, it in user.items() if field in _IMPERSONATION}
    authority = _pem(cluster, "certificate-authority")
    if authority and _is_true(cluster.get("insecure-skip-tls-verify")):
        raise Unreadable(
            "its cluster has both a certificate authority and insecure-skip-tls-verify; remove one"
        )
    authorization = None
    if token := user.get("token"):
        authorization = f"Bearer {str(token).strip()}"
    elif user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
    impersonation = [
        *(("Impersonate-User", str(it)) for it in [user.get("as")] if it),
        *(("Impersonate-Uid", str(it)) for it in [user.get("as-uid")] if it),
        *(("Impersonate-Group", str(it)) for it in user.get("as-groups") or ()),
        *(
            (f"Impersonate-Extra-{quote(name, safe='')}", str(it))
            for name, values in (user.get("as-user-extra") or {}).items()
            for it in values
        ),
    ]
    if impersonation and not user.get("as"):
        raise Unreadable("its user has as-groups, as-uid or as-user-extra without `as`; add that")
    certificate, key = _pem(user, "client-certificate"), _pem(user, "client-key")
    if not certificate and (authorization or any(map(user.get, _OTHER_LOGINS))):
        key = None  # One that is left over from an earlier login.
    if bool(certificate) != bool(key):  # Going on would be going on as someone else.
        raise Unreadable("its user has only one of a client certificate and key; add the other")
    if provider := user.get("auth-provider"):
        provider = {"name": provider["name"], "config": dict(provider.get("config") or {})}
    return Access(
        server=server,
        authority=authority,
        insecure=_is_true(cluster.get("insecure-skip-tls-verify")),
        server_name=str(cluster.get("tls-server-name") or "") or None,
        proxy=str(cluster.get("proxy-url") or "") or None,
        certificate=certificate,
        key=key,
        authorization=authorization,
        token_file=user.get("tokenFile") or None,
        plugin=_plugin(user["exec"], cluster, authority) if user.get("exec") else None,
        provider=json.dumps(provider) if provider else None,
        # Headers are written as Latin-1, and the server reads them as UTF-8.
        impersonation=tuple((name, it.encode().decode("latin-1")) for name, it in impersonation),
        user_origin=user.get(_ORIGIN) if provider else None,
    )


@contextmanager
def _field(fault: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError):
        raise Unreadable(fault) from None


def _name(given: object) -> str:
    """Returns a name as text. Refuses a list or mapping, which a message would then print."""
    if isinstance(given, dict | list):
        raise TypeError
    return str(given)


def _pem(entry: Entry, field: str) -> bytes | None:
    if inline := entry.get(field + "-data"):
        with _field(f"{field}-data is not base64; copy it again"):
            return base64.b64decode(inline)
    return read_credential(entry[field]) if entry.get(field) else None


def _is_true(given: object) -> bool:
    """kubectl reads YAML 1.1, which has more words for true."""
    return given is True or given in ("y", "Y", "yes", "Yes", "YES", "on", "On", "ON")


def _cluster_info(cluster: Entry, authority: bytes | None) -> str:
    """Returns the `spec.cluster` of an ExecCredential."""
    info = {
        "server": cluster["server"],
        "certificate-authority-data": base64.b64encode(authority or b"").decode(),
        **{it: cluster.get(it) for it in ("tls-server-name", "proxy-url")},
        **{
            it: _is_true(cluster.get(it))
            for it in ("insecure-skip-tls-verify", "disable-compression")
        },
    }
    extensions = {it["name"]: it.get("extension") for it in cluster.get("extensions") or ()}
    given = {field: it for field, it in info.items() if it}
    return json.dumps(given | {"config": extensions.get(EXEC_EXTENSION)})


def _plugin(entry: Entry, cluster: Entry, authority: bytes | None) -> Plugin:
    wants_cluster = _is_true(entry.get("provideClusterInfo"))
    return Plugin(
        command=_name(entry["command"]),
        arguments=tuple(map(str, entry.get("args") or ())),
        environment=tuple(
            (_name(it["name"]), str(it.get("value", ""))) for it in entry.get("env") or ()
        ),
        api_version=str(entry.get("apiVersion") or Plugin(command="").api_version),
        wants_cluster=wants_cluster,
        cluster=_cluster_info(cluster, authority) if wants_cluster else "{}",
        interactive_mode=str(entry.get("interactiveMode") or "IfAvailable"),
        hint=str(entry.get("installHint") or ""),
    )
