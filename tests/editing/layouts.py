"""Repos that each give the Secret `db` the keys `user` and `password`, in another way."""

import yaml

from tests.follow.repos import (
    add_ksops,
    application,
    flux_object,
    follow_argocd,
    follow_flux,
    kustomize,
    write,
)

VALUES = {"user": "admin", "password": "old"}
DOTENV = "# who\nuser=admin\npassword=old\n"
LAYOUTS = []


def layout(build):
    LAYOUTS.append(build)
    return build


def encrypted(project, path, text):
    project.write_plain(path, project.encrypt(path, text))


@layout
def plain(project):
    project.write("db.yaml", project.secret("db", VALUES))


@layout
def json_list(project):
    rule = {"encrypted_regex": "^(data|stringData)$", "age": project.recipient}
    project.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": [rule]}))
    values = {key: value.encode() for key, value in VALUES.items()}
    project.write("all.json", project.secret("other", VALUES), project.secret("db", values))


@layout
def renamed_among_several(project):
    """`d` is as much a part of the name `db` as `b` is, which is the one that becomes it."""
    secrets = [project.secret(name, VALUES, namespace="base") for name in ("d", "b")]
    project.write("base/all.yaml", *secrets)
    kustomize(project, "base", resources=["all.yaml"])
    kustomize(project, "prod", resources=["../base"], namePrefix="d", namespace=project.namespace)
    project.configure(layers=[{"path": "prod"}])


@layout
def generator_env(project):
    encrypted(project, "db.env", DOTENV)
    generator = {"name": "db", "envs": ["db.env"]}
    kustomize(project, ".", namespace=project.namespace, secretGenerator=[generator])
    project.configure(kustomize={"name_hash": False})


@layout
def generator_files(project):
    for key, value in VALUES.items():
        encrypted(project, f"{key}.enc", value)
    generator = {"name": "db", "files": [f"{key}={key}.enc" for key in VALUES]}
    kustomize(project, ".", namespace=project.namespace, secretGenerator=[generator])
    project.configure(kustomize={"name_hash": False})


@layout
def encrypted_patch(project):
    project.write("db.yaml", project.secret("db", {"user": "admin"}))
    project.write("patch.yaml", project.secret("db", {"password": "old"}))
    kustomize(project, ".", resources=["db.yaml"], patches=[{"path": "patch.yaml"}])


@layout
def ksops_env(project):
    encrypted(project, "db.env", DOTENV)
    entry = {"metadata": {"name": "db", "namespace": project.namespace}, "envs": ["db.env"]}
    top = {"apiVersion": "viaduct.ai/v1", "kind": "ksops", "metadata": {"name": "secrets"}}
    write(project, "ksops.yaml", top | {"secretFrom": [entry]})
    kustomize(project, ".", generators=["ksops.yaml"])


@layout
def flux(project):
    project.write("apps/db/db.yaml", project.secret("db", VALUES, namespace=None))
    spec = {"targetNamespace": project.namespace, "postBuild": {"substitute": {"a": "b"}}}
    follow_flux(project, flux_object("db", **spec))


@layout
def argocd_ksops(project):
    project.write("apps/db/db.sops.yaml", project.secret("db", VALUES, namespace=None))
    add_ksops(project, "apps/db", "db")
    follow_argocd(project, application("db", project.namespace))
