"""The chart in config/chart, as the real helm renders and installs it."""

import json
import subprocess

import yaml

from tests.deploy.manifests import CONFIG, of_kind

CHART = CONFIG / "chart"
NAME = "secret-reconciler"
SOURCE = {"url": "https://git.example.com/team/secrets.git"}
EVERY_OPTION = {
    "replicas": 2,
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/a"}},
    "podLabels": {"azure.workload.identity/use": "true"},
    "podAnnotations": {"team": "platform"},
    "image": {"digest": f"sha256:{'0' * 64}"},
    "imagePullSecrets": [{"name": "registry"}],
    "priorityClassName": "high",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "extraEnv": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "extraVolumes": [{"name": "more", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True},
    "grafanaDashboard": {"enabled": True, "annotations": {"grafana_folder": "Platform"}},
    "networkPolicy": {"enabled": True, "egress": [{"ports": [{"port": 443}]}]},
    "ingress": {
        "enabled": True,
        "host": "hooks.example.com",
        "className": "public",
        "tlsSecretName": "hooks",
        "annotations": {"team": "platform"},
    },
    "config": {"source": SOURCE, "webhook": {"secret_file": "hook"}, "high_availability": {}},
}


class HelmError(Exception):
    pass


def helm(*arguments, values=None):
    command = ["helm", *map(str, arguments), *(() if values is None else ("--values", "-"))]
    done = subprocess.run(
        command, input=json.dumps(values, default=str), capture_output=True, text=True, timeout=120
    )
    if done.returncode or "would violate" in done.stderr:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def rendered(**values):
    text = helm("template", NAME, CHART, "--namespace", NAME, values=values)
    return list(filter(None, yaml.safe_load_all(text)))


def permissions(found):
    """Each (namespace, group, resource, name, verb) that the roles allow. None means any."""
    return {
        (role["metadata"].get("namespace"), group, resource, name, verb)
        for role in of_kind(found, "Role", "ClusterRole")
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [None])
        for verb in rule["verbs"]
    }
