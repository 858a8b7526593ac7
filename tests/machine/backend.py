"""What the two backends share: the model's words as manifests and config, and back again."""

import json

import yaml

from sandbox.client import decode, secret_manifest
from tests.machine.state import BASE, OWNER_LABEL, US, Record, Secret, overlay_of

PROTECT, SUSPEND, RECORD = (f"secret-reconciler/{it}" for it in ("protect", "suspend", "record"))
APPROVE = "secret-reconciler/approve"
OWNER = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner"}


class Backend:
    """What the state machine runs against. `prefix` makes its namespaces and owner name unique.

    A backend has `clusters`, each with the editing methods of `sandbox.client.Client`, and
    `encrypted`, `commit`, `set_namespace`, `set_owner`, `deny`, `contents` and `run`.
    """

    prefix = ""
    is_whole_command = False  # Otherwise it is the planner alone, which the model predicts exactly.

    def __init__(self, spoilt):
        self._spoilt = spoilt
        self.approvals = {}  # By address: the annotations of the command that the last run printed.

    def settings(self, options):
        return {
            "name": self.prefix + US,
            "layers": [{"path": BASE}, {"path": overlay_of("{cluster}"), "optional": True}],
            "prune": {it: getattr(options, it) for it in ("keys", "secrets", "max_deletions")},
            "copy_sources": ["*/*/*"],
        }

    def note_commands(self, address, commands):
        words = commands[-1].split() if commands else ()
        self.approvals[address] = dict(it.split("=") for it in words if it.startswith(APPROVE))

    def files(self, state):
        files = {f"{BASE}/README": b"Secrets.\n"} if state.has_base else {}
        for (layer, name), definition in state.files().items():
            files[f"{layer}/{name}.yaml"] = self._file(name, definition).encode()
        for name in state.strays:
            files[f"renamed/{name}.yaml"] = json.dumps(secret_manifest("a", name)).encode()
        return files

    def _file(self, name, definition):
        manifest = self._manifest(name, definition)
        if definition.damage == "syntax":
            return yaml.safe_dump(manifest) + "<<<<<<< HEAD\n"
        if definition.damage:
            return json.dumps(manifest | self._spoilt[definition.damage])
        return self.encrypted(json.dumps(manifest)) if definition.data else json.dumps(manifest)

    def _manifest(self, name, it):
        steering = {
            "layer": it.replaces and "replace",
            "protect": it.protect and "true",
            "recreate": it.recreate and "true",
            "prune-keys": it.prune_keys,
            "keep-keys": it.keep_key,
            "clusters": it.only_on and f"name={it.only_on}",
            "namespaces": it.fan_out == "glob" and f"{self.prefix}team-*",
            "namespace-selector": it.fan_out == "selector" and f"{self.prefix}tls=yes",
            "copy-from": it.copy_from and "{1}/{0}{2}/{3}".format(self.prefix, *it.copy_from),
            "metadata-only": it.metadata_only and "true",
        }
        return secret_manifest(
            self.prefix + it.namespace,
            name,
            it.data or None,
            labels=it.labels,
            annotations={f"secret-reconciler/{key}": on for key, on in steering.items() if on},
            metadata={"ownerReferences": [OWNER]} if it.has_owner else None,
            type=it.type,
        )

    def rivals_record(self, cluster, namespace, name, keys):
        place = {"cluster": cluster, "namespace": self.prefix + namespace, "name": name}
        parts = {"keys": list(keys), "layers": [], "labels": [], "annotations": [], "owners": []}
        return json.dumps({"version": 1, "owner": "rival", "mode": "full", **place, **parts})

    def as_modelled(self, found):
        metadata = found["metadata"]
        labels, annotations = dict(metadata.get("labels", {})), metadata.get("annotations", {})
        if OWNER_LABEL in labels:
            labels[OWNER_LABEL] = labels[OWNER_LABEL].removeprefix(self.prefix)
        (uid,) = [it["uid"] for it in metadata.get("ownerReferences", ())] or [None]
        return Secret(
            decode(found),
            labels,
            found["type"],
            PROTECT in annotations,
            SUSPEND in annotations,
            uid,
            self._record(json.loads(annotations[RECORD])) if RECORD in annotations else None,
        )

    def _record(self, fields):
        return Record(
            fields["owner"].removeprefix(self.prefix),
            (fields["namespace"].removeprefix(self.prefix), fields["name"]),
            tuple(fields["layers"]),
            frozenset(fields["keys"]),
            frozenset(fields["labels"]) - {OWNER_LABEL},
            fields["mode"] == "metadata-only",
            fields.get("pruneKeys"),
            bool(fields["owners"]),
            *fields.get("keepKeys", ()),
        )
