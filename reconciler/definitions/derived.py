"""substitute-from: fills `${KEY}` in a definition's values from other Secrets of the cluster."""

import base64
import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from urllib.parse import quote_from_bytes

from reconciler.definitions.validate import checked
from reconciler.model import limits
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretId
from reconciler.model.references import TOKEN
from reconciler.model.scope import Scope
from reconciler.model.value import ClearValue, SealedValue, Value
from reconciler.model.wanted import Blocked, Desired, Template, Wanted

_ENCODINGS = (None, b"url", b"json", b"base64")


class _Failed(Exception):
    def __init__(
        self, secret: SecretId | None, reason: str, remedy: str, *, invalid: bool = True
    ) -> None:
        """`secret` is the one whose value has the error. None: all that lead to it share that."""
        self.secret, self.blocked = secret, Blocked(reason, remedy, invalid)


def with_derived(desired: Desired, uncertain: Collection[str] = ()) -> Desired:
    """Without a cluster, it is not known in which namespaces the `uncertain` names are."""
    users = [
        (secret, wanted)
        for secret, wanted in desired.secrets.items()
        if isinstance(wanted, Wanted) and wanted.templates
    ]
    if not users:
        return desired
    expander, secrets, problems = _Expander(desired, uncertain), dict(desired.secrets), []
    for secret, wanted in sorted(users, key=lambda user: user[0]):
        result = expander.secret(secret, wanted)
        secrets[secret] = (
            result if isinstance(result, Wanted) else replace(result, scope=wanted.scope)
        )
        if isinstance(result, Blocked) and result.invalid:
            file = next(iter(wanted.templates.values())).file
            problems.append(Problem.about(secret.name, file, f"{result.reason}. {result.remedy}"))
    problems = list(dict.fromkeys([*desired.problems, *problems]))
    return replace(desired, secrets=secrets, problems=tuple(problems))


def sources_used(desired: Desired, secret: SecretId) -> dict[str, list[SecretId]]:
    """For each key of a Secret that is not yet filled in, the Secrets that its references use."""
    expander, wanted = _Expander(desired, ()), desired.secrets.get(secret)
    if isinstance(wanted, Wanted) and wanted.templates:
        expander.secret(secret, wanted)
    return {key: sorted(it) for (at, key), it in expander.used.items() if at == secret}


class _Expander:
    def __init__(self, desired: Desired, uncertain: Collection[str]) -> None:
        self._desired, self._uncertain = desired, uncertain
        self.used: dict[tuple[SecretId, str], set[SecretId]] = {}
        self._values: dict[tuple[SecretId, str], Value] = {}
        self._shared: dict[Value, Value] = {}  # So that a fan-out holds each result once.
        self._path: list[tuple[SecretId, str]] = []
        self._spent = Counter[Scope]()  # So that one tenant cannot use up another's share.

    def secret(self, secret: SecretId, wanted: Wanted) -> Wanted | Blocked:
        try:
            data = {key: self._value(secret, wanted, key) for key in wanted.data}
            filled = replace(wanted, data=data, templates={})
            return replace(checked(filled), templates=wanted.templates)
        except _Failed as failure:
            if failure.secret in (None, secret):
                return failure.blocked
            reason = f"it takes a value from {failure.secret}, where {failure.blocked.reason}"
            return replace(failure.blocked, reason=reason, invalid=False)
        except Unreadable as error:
            reason = f"it is not valid once its values are filled in: {error}"
            return Blocked(reason, "Change its definition, or its sources.", invalid=True)

    def _value(self, secret: SecretId, wanted: Wanted, key: str) -> Value:
        place, template = (secret, key), wanted.templates.get(key)
        if template is None or isinstance(wanted.data[key], SealedValue):
            return wanted.data[key]
        if place in self._path:
            circle = " <- ".join(f"{at}:{it}" for at, it in [*self._path, place])
            raise _Failed(
                None, f"substitute-from runs in a circle: {circle}", "Write one value out."
            )
        if len(self._path) > limits.DERIVED_DEPTH:
            reason = f"substitute-from runs through more than {limits.DERIVED_DEPTH} values"
            raise _Failed(None, reason, "Take them from the Secret that holds them.")
        if place not in self._values:
            self._path.append(place)
            try:
                self._values[place] = self._expand(secret, key, wanted.data[key], template)
            finally:
                self._path.pop()
        return self._values[place]

    def _expand(self, secret: SecretId, key: str, text: Value, template: Template) -> Value:
        parts, size, is_sealed = [], 0, False
        for part in self._parts(secret, key, text, template):
            is_sealed |= isinstance(part, Value)
            parts.append(part.digest if isinstance(part, Value) else part)
            size += len(parts[-1])
            if size > min(limits.SECRET_BYTES, limits.DERIVED_BYTES - self._spent[template.scope]):
                reason = (
                    f"the key {key} expands to more than 1 MiB, or all derived values together "
                    f"to more than {limits.DERIVED_BYTES // limits.MIB} MiB"
                )
                raise _Failed(secret, reason, "Use fewer or smaller references.")
        value = (SealedValue if is_sealed else Value)(b"".join(parts))
        self._spent[template.scope] += 0 if value in self._shared else size
        return self._shared.setdefault(value, value)

    def _parts(
        self, secret: SecretId, key: str, given: Value, template: Template
    ) -> Iterator[bytes | Value]:
        """A value that was read without keys is yielded as it is."""
        text, is_clear = given.reveal(), isinstance(given, ClearValue)
        end, count, in_string = 0, 0, False
        for match in TOKEN.finditer(text):
            in_string ^= match[0] == b'"'
            if not match[0].startswith(b"$"):
                continue
            yield text[end : match.start()]
            end = match.end()
            if not match[1]:
                yield b"${"
                continue
            count += 1
            # In an encrypted value, what looks like a reference may be part of a password.
            shown = f"${{{match[1].decode()}}}" if is_clear else f"reference {count}"
            subject = f"{shown} in the key {key}"
            if match[2] not in _ENCODINGS:
                remedy = "Use |url, |json or |base64."
                raise _Failed(secret, f"{subject} has an unknown encoding", remedy)
            value = self._look_up(secret, match[1].decode(), template, subject)
            try:
                is_sealed = isinstance(value, SealedValue)
                yield value if is_sealed else _encoded(value.reveal(), match[2], in_string)
            except UnicodeError:
                reason = f"{subject} is not UTF-8 text, so it has no JSON form"
                raise _Failed(secret, reason, "Use |base64.") from None
        yield text[end:]

    def _look_up(self, secret: SecretId, name: str, template: Template, subject: str) -> Value:
        desired, sources = self._desired, template.sources_for(secret)
        if outside := [it for it in sources if not template.scope.covers(it.namespace)]:
            reason = f"its source {outside[0]} is outside its layer's namespaces ({template.scope})"
            raise _Failed(secret, reason, "Remove it from substitute-from.")
        for source in reversed(sources):
            found = desired.secrets.get(source) or desired.doubt_about(source)
            if isinstance(found, Blocked):
                reason = f"its source {source} cannot be read: {found.reason}"
                raise _Failed(secret, reason, found.remedy or "Resume it.", invalid=False)
            if found and name in found.data:
                self.used.setdefault(self._path[-1], set()).add(source)
                return self._value(source, found, name)
            is_unread_copy = found and found.steering.copy_from and not found.copy_of
            if is_unread_copy or (not found and {secret.name, source.name} & {*self._uncertain}):
                return SealedValue(f"{source}/{name}".encode())
            if not found:
                reason = f"git does not define its source {source} for this cluster"
                raise _Failed(secret, reason, "Define it, or correct substitute-from.")
        reason = f"{subject} is not a key of {' or '.join(map(str, sources))}"
        raise _Failed(secret, reason, "Add the key, or write $${ for a plain ${.")


def _encoded(content: bytes, encoding: bytes | None, in_string: bool) -> bytes:
    if encoding == b"url":
        return quote_from_bytes(content, safe="").encode()
    if encoding == b"json":
        quoted = json.dumps(content.decode(), ensure_ascii=False).encode()
        return quoted[1:-1] if in_string else quoted
    return base64.b64encode(content) if encoding else content
