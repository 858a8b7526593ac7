"""Recovers each file's data key: tries its wrapped keys in order, and caches the result."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from reconciler.model.errors import Unreadable
from reconciler.sops import age, external, shamir
from reconciler.sops.metadata import Lock, WrappedKey, damaged
from reconciler.sops.pgp import Gpg
from reconciler.sops.process import Failed, TimedOut
from reconciler.sops.wording import shown

if TYPE_CHECKING:
    from reconciler.config.source import KeySettings

PARALLEL_PROGRAMS = 8
CACHED_KEYS = 20_000
_KEY_BYTES = 32
_KEYS_NAMED = 8


class ValuesUnknown(Unreadable):
    """A file's values cannot be had, but nothing suggests that its clear part is wrong."""


class NoKey(ValuesUnknown):
    """No available key decrypts this file. The file itself may be valid."""


class DataKeys:
    """Recovers data keys, and caches the most recently used. Thread-safe."""

    def __init__(self, settings: "KeySettings") -> None:
        self._settings = settings
        self._gpg = Gpg(settings.gnupg_home)
        self._known: OrderedDict[Lock, bytes] = OrderedDict()
        self._in_progress: WeakValueDictionary[Lock, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()
        self._slots = threading.BoundedSemaphore(PARALLEL_PROGRAMS)

    def recover(self, locks: Iterable[Lock]) -> dict[Lock, bytes | Unreadable]:
        """Tries age in this thread first, then runs other programs in parallel for the rest."""
        search = _Search(self._settings, self._gpg)
        results: dict[Lock, bytes | Unreadable] = {}
        left = []
        for lock in dict.fromkeys(locks):
            try:
                results[lock] = self._cached(lock) or self._cache(lock, search.in_process(lock))
            except Failed:
                left.append(lock)
            except Unreadable as error:
                results[lock] = error
        if left:
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(PARALLEL_PROGRAMS, thread_name_prefix="unwrap")
            try:
                found = pool.map(lambda lock: self._recover_with_programs(lock, search), left)
                results.update(zip(left, found, strict=True))
            except RuntimeError:  # The system has refused a thread.
                results.update((lock, self._recover_with_programs(lock, search)) for lock in left)
            finally:
                pool.shutdown(cancel_futures=True)
        return results

    def add(self, data_keys: Mapping[Lock, bytes]) -> None:
        """Caches what `unwrap_with_age` found under the same settings."""
        for lock, data_key in data_keys.items():
            self._cache(lock, data_key)

    def _recover_with_programs(self, lock: Lock, search: "_Search") -> bytes | Unreadable:
        with self._guard:
            turn = self._in_progress.setdefault(lock, threading.Lock())
        with turn, self._slots:  # Another thread may be asking for the same key.
            try:
                return self._cached(lock) or self._cache(lock, search.everywhere(lock))
            except Unreadable as error:
                return error

    def _cached(self, lock: Lock) -> bytes | None:
        with self._guard:
            if (data_key := self._known.get(lock)) is not None:
                self._known.move_to_end(lock)
            return data_key

    def _cache(self, lock: Lock, data_key: bytes) -> bytes:
        with self._guard:
            self._known[lock] = data_key
            if len(self._known) > CACHED_KEYS:
                self._known.popitem(last=False)
        return data_key


class _Search:
    """The search for the keys of one batch of files. Failures are retried in the next batch."""

    def __init__(self, settings: "KeySettings", gpg: Gpg) -> None:
        self._allowed = settings.external
        self._gpg = gpg
        self._keyring = age.Keyring(settings.age_files)
        self._shares: dict[Lock, dict[int, bytes]] = {}
        self._timed_out: dict[tuple[str, str], str] = {}

    def in_process(self, lock: Lock) -> bytes:
        """Raises `Failed` if the stored age identities are not enough."""
        shares: dict[int, bytes] = {}
        if data_key := _open(lock, shares, partial(_with_stored_identities, self._keyring)):
            return data_key
        self._shares[lock] = shares
        raise Failed

    def everywhere(self, lock: Lock) -> bytes:
        reasons: dict[WrappedKey, str] = {}

        def first_of(group: tuple[WrappedKey, ...]) -> bytes | None:
            for key in group:
                try:
                    return self._with_program(key)
                except Failed as failure:
                    reasons[key] = str(failure)
            return None

        shares = self._shares[lock]
        if data_key := _open(lock, shares, first_of):
            return data_key
        raise self._no_key(lock, len(shares), reasons)

    def _with_program(self, key: WrappedKey) -> bytes:
        # Waiting out a dead service once per file would take hours.
        service = key.kind, key.names[0]
        if service in self._timed_out:
            raise Failed(self._timed_out[service])
        try:
            return self._unwrap(key)
        except TimedOut as failure:
            self._timed_out[service] = str(failure)
            raise

    def _unwrap(self, key: WrappedKey) -> bytes:
        if key.kind == "pgp":
            return self._gpg.unwrap(key.enc)
        if key.kind == "age" and not age.needs_sops(key.id):
            if share := self._keyring.from_commands(key.names[0]).unwrap(key):
                return share
            raise Failed("no matching identity")
        key = external.permit(key, self._allowed)
        identities = []
        if key.kind == "age":
            identities = (
                self._keyring.stored().for_sops + self._keyring.from_commands(key.id).for_sops
            )
            if not identities:
                raise Failed("no matching identity")
        return external.unwrap(key, identities)

    def _no_key(self, lock: Lock, opened: int, reasons: dict[WrappedKey, str]) -> NoKey:
        wanted = [f"{key.kind} {shown(key.id)} ({why})" for key, why in reasons.items()]
        if len(wanted) > _KEYS_NAMED:
            wanted[_KEYS_NAMED:] = [f"{len(wanted) - _KEYS_NAMED} more"]
        message = "no available key decrypts it. "
        if lock.threshold > 1:
            message += (
                f"It needs {lock.threshold} of its key groups, and {opened} could be decrypted. "
            )
        message += f"It is encrypted for {', '.join(wanted)}. "
        kinds = {key.kind for key in reasons}
        if "age" in kinds:
            message += f"Looked for age keys in {self._keyring.places()}. "
        settings = sorted({_SETTINGS.get(kind, "keys.external") for kind in kinds})
        return NoKey(
            f"{message}Provide a key (see {' and '.join(settings)}), "
            "or ask a key holder to add you with `reconcile rekey`"
        )


_SETTINGS = {"age": "keys.age_files", "pgp": "keys.gnupg_home"}


def unwrap_with_age(locks: Iterable[Lock], age_files: Sequence[Path] | None) -> dict[Lock, bytes]:
    """Returns the data keys that the stored age identities open. Runs no program."""
    unwrap, found = partial(_with_stored_identities, age.Keyring(age_files)), {}
    for lock in locks:
        with suppress(Unreadable):
            if data_key := _open(lock, {}, unwrap):
                found[lock] = data_key
    return found


def _with_stored_identities(keyring: age.Keyring, group: tuple[WrappedKey, ...]) -> bytes | None:
    keys = [key for key in group if key.kind == "age"]
    if not keys:
        return None
    identities = keyring.stored()
    if len(keys) > 1:  # Each miss costs as much as a hit.
        keys.sort(key=lambda key: key.names[0] not in identities.by_recipient)
    for key in keys:
        if share := identities.unwrap(key):
            return share
    return None


def _open(
    lock: Lock, shares: dict[int, bytes], unwrap: Callable[[tuple[WrappedKey, ...]], bytes | None]
) -> bytes | None:
    """Unwraps one share for each key group into `shares`. Returns the data key, if enough."""
    for number, group in enumerate(lock.groups):
        if number not in shares and (share := unwrap(group)):
            shares[number] = share
            if len(shares) == lock.threshold:
                return _combine(list(shares.values()))
    return None


def _combine(shares: list[bytes]) -> bytes:
    if len(shares) == 1 and len(shares[0]) == _KEY_BYTES:
        return shares[0]
    distinct = {share[-1] for share in shares if len(share) == _KEY_BYTES + 1}
    if not len(distinct) == len(shares) > 1:
        raise damaged("holds something other than a data key")
    return shamir.combine(shares)
