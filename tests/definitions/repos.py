"""Repos held in memory, for rules that need neither git nor a cluster."""

import hashlib
import json

from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.model.snapshot import Entry, Snapshot
from reconciler.model.target import Target
from reconciler.model.wanted import Wanted
from sandbox.client import secret_manifest

ONE = Target("one", {"env": "prod"})


def secret(name, data=None, namespace="app", steer=None, **fields):
    """`steer` holds annotations without their prefix."""
    annotations = {f"secret-reconciler/{key}": text for key, text in (steer or {}).items()}
    return secret_manifest(namespace, name, data, **{"annotations": annotations} | fields)


def snapshot(files):
    """Each file is text, or a list of manifests."""
    raw = {
        path: (it if isinstance(it, str) else "\n---\n".join(map(json.dumps, it))).encode()
        for path, it in files.items()
    }
    entries = {path: Entry(hashlib.sha256(it).hexdigest()) for path, it in raw.items()}
    return Snapshot(None, entries, lambda paths: [raw[path] for path in paths])


def new_loader(**settings):
    return CatalogLoader(Settings.model_validate({"allow_plaintext": True} | settings))


def compose(files, target=ONE, **settings):
    return Composer().compose(new_loader(**settings).catalog(snapshot(files)), target, {})


def data_of(desired):
    """By NAMESPACE/NAME. None where a Secret is held or invalid."""
    return {
        str(place): {key: value.reveal().decode() for key, value in it.data.items()}
        if isinstance(it, Wanted)
        else None
        for place, it in desired.secrets.items()
    }
