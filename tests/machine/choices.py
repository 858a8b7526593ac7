"""Random definitions and options, from so few names that they keep meeting each other."""

from dataclasses import replace

from tests.machine.state import BASE, CLUSTERS, SOURCE, Definition, Options, overlay_of

LAYERS = (BASE, *map(overlay_of, CLUSTERS))
NAMES = ("db", "api", "tls", "pull")
NAMESPACES = ("a", "b", "team-1", "team-2", "late")  # The last two do not exist at first.
KEYS, FOREIGN_KEYS, LABELS = ("x", "y", "z"), ("ca", "tmp"), ("app", "tier")
_LIFTABLE = (
    *("lost-layer", "other-owner", "immutable"),
    *("foreign-keys", "deletion-limit", "still-needed"),
)


def some(dice, things, count=1):
    return dice.sample(sorted(things), min(count, len(things)))


def data(dice, origin="v"):
    return {key: f"{origin}{dice.randrange(3)}" for key in some(dice, KEYS, dice.randint(1, 3))}


def definition(dice, layer, name):
    def rarely(chance, *values):
        return dice.choice(values or [True]) if dice.random() < chance else None

    plain = Definition(
        namespace=rarely(0.15, *NAMESPACES) or "a",
        data=data(dice, layer),
        labels=dict.fromkeys(some(dice, LABELS, dice.randrange(3)), layer.replace("/", "-")),
        replaces=bool(rarely(0.25)),
        protect=bool(rarely(0.08)),
        recreate=bool(rarely(0.4)),
        prune_keys=rarely(0.2, "owned", "unknown"),
        keep_key=rarely(0.15, "ca"),
        has_owner=bool(rarely(0.15)),
    )
    if layer == BASE:
        plain = replace(
            plain, only_on=rarely(0.2, *CLUSTERS), fan_out=rarely(0.3, "glob", "selector")
        )
    if rarely(0.15):
        # A source that this same pass writes is on the same cluster, where the order is fixed.
        sources = [SOURCE] if name == "db" else [SOURCE, ("{cluster}", "a", "db")]
        invalid = bool(rarely(0.1))
        return replace(plain, data={}, copy_from=dice.choice(sources), metadata_only=invalid)
    if rarely(0.12):
        return replace(plain, data={}, metadata_only=True, replaces=True)
    return plain


def revised(dice, old, layer):
    if old.data and dice.random() < 0.6:
        return replace(old, data=data(dice, layer))
    if old.data and dice.random() < 0.7:
        return replace(old, type=None if old.type else "example.com/custom")
    return replace(old, labels={dice.choice(LABELS): "revised"}, protect=False)


def options(dice):
    return Options(
        keys=dice.choice(["owned", "owned", "unknown"]),
        secrets=dice.choice(["orphan", "delete", "delete"]),
        max_deletions=dice.choice([0, 1, 2, 10, 10, 10]),
        allow=frozenset(hold for hold in _LIFTABLE if dice.random() < 0.2),
    )
