"""What happens to one Secret. These words are the same in text, JSON, logs and metrics."""

from dataclasses import dataclass, field
from enum import StrEnum

from reconciler.model.identity import SecretId


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    RECREATE = "recreate"
    DELETE = "delete"
    UNCHANGED = "unchanged"
    ORPHANED = "orphaned"
    WAITING = "waiting"
    HELD = "held"
    FAILED = "failed"


WRITES = frozenset({Action.CREATE, Action.UPDATE, Action.RECREATE, Action.DELETE})
DELETIONS = frozenset({Action.RECREATE, Action.DELETE})
NEEDS_ATTENTION = frozenset({Action.WAITING, Action.HELD, Action.FAILED})
TROUBLES = NEEDS_ATTENTION  # Its released name.


class Hold(StrEnum):
    UNREADABLE = "unreadable"
    SUSPENDED = "suspended"
    CONTESTED = "contested"
    LOST_LAYER = "lost-layer"
    OTHER_OWNER = "other-owner"
    WRONG_CLUSTER = "wrong-cluster"
    STALE_SOURCE = "stale-source"
    ROLLOUT = "rollout"
    IMMUTABLE = "immutable"
    FOREIGN_KEYS = "foreign-keys"
    DELETION_LIMIT = "deletion-limit"
    INCOMPLETE = "incomplete"
    STILL_NEEDED = "still-needed"
    IN_USE = "in-use"


LIFTABLE = frozenset(Hold) - {Hold.UNREADABLE, Hold.SUSPENDED, Hold.CONTESTED}


@dataclass(frozen=True, slots=True)
class NameChanges:
    """The sorted names that change, never values. `foreign` names were never in git, and stay."""

    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    foreign: tuple[str, ...] = ()
    possibly_changed: tuple[str, ...] = ()  # In a diff: their file was re-encrypted.

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed or self.possibly_changed)


NO_CHANGES = NameChanges()


@dataclass(frozen=True, slots=True)
class Change:
    """The plan for one Secret or, after an apply, its outcome.

    Of a held, waiting or failed Secret, the name lists say what would have changed.
    """

    id: SecretId
    action: Action
    adopted: bool = False
    hold: Hold | None = None
    reason: str | None = None  # Always set when held, waiting or failed; may explain other actions.
    remedy: str | None = None
    commands: tuple[str, ...] = ()  # Shell commands, any one of which releases the hold.
    keys: NameChanges = NO_CHANGES
    labels: NameChanges = NO_CHANGES
    annotations: NameChanges = NO_CHANGES
    owners: NameChanges = NO_CHANGES  # As "Kind/name".
    writers: tuple[tuple[str, str], ...] = ()  # Foreign keys with the manager that wrote each.
    restarts: tuple[str, ...] = ()  # Workloads that are rolled, as "Kind/name".
    unchecked: bool = False  # In a preview: the server could not dry-run it.
    reverted: bool = False  # In the daemon: it undoes an edit that was made on the cluster.
    expires: int | None = None  # Of a TLS Secret: when its certificate expires, in Unix seconds.
    written: "Change | None" = None  # What was written, if the rest is held or has failed.
    command_labels: tuple[str, ...] = ()  # What each of `commands` does, and to which Secrets.
    # Of a liftable hold: its ids, and those of the holds before it that --allow has lifted.
    hold_ids: frozenset[tuple[Hold, str]] = field(default=frozenset(), compare=False)
