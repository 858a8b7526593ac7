"""Small Flux and Argo CD repos, built on a `project`."""

import yaml

URL = "https://git.example.com/acme/deploy"
IN_CLUSTER = "https://kubernetes.default.svc"


def write(project, path, *documents):
    project.write_plain(path, yaml.safe_dump_all(documents, sort_keys=False))


def kustomize(project, folder, **fields):
    write(project, f"{folder}/kustomization.yaml", fields)


def flux_object(name, path=None, namespace="flux-system", source="flux-system", **spec):
    return {
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "interval": "10m",
            "prune": True,
            "path": path or f"./apps/{name}",
            "sourceRef": {"kind": "GitRepository", "name": source, "namespace": "flux-system"},
            **spec,
        },
    }


def git_source(name, url, **spec):
    return {
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "GitRepository",
        "metadata": {"name": name, "namespace": "flux-system"},
        "spec": {"url": url, **spec},
    }


def config_map(name, namespace, **data):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def application(name, namespace=None, destination=None, **source):
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {
            "project": "default",
            "source": {"repoURL": f"{URL}.git", "path": f"apps/{name}", **source},
            "destination": {**(destination or {"server": IN_CLUSTER}), "namespace": namespace},
        },
    }


def follow_flux(project, *objects, **layer):
    write(project, "cluster/apps.yaml", *objects)
    project.configure(layers=[{"path": "cluster", "follow": "flux", **layer}])


def follow_argocd(project, *objects, **layer):
    write(project, "argocd/apps.yaml", *objects)
    project.configure(layers=[{"path": "argocd", "follow": "argocd", "repo": URL, **layer}])


def add_secret(project, folder, name, data=None, **fields):
    secret = project.secret(name, data or {"password": f"of-{name}"}, **fields)
    project.write(f"{folder}/{name}.sops.yaml", secret)


def add_ksops(project, folder, *names, **fields):
    generator = {"apiVersion": "viaduct.ai/v1", "kind": "ksops", "metadata": {"name": "secrets"}}
    write(
        project, f"{folder}/ksops.yaml", generator | {"files": [f"{it}.sops.yaml" for it in names]}
    )
    kustomize(project, folder, generators=["ksops.yaml"], **fields)


def patch_all_secrets(annotations):
    metadata = {"name": "any", "annotations": annotations}
    patch = yaml.safe_dump({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    return {"target": {"kind": "Secret"}, "patch": patch}


def messages(result, kind):
    return "\n".join(f"{it['file']}: {it['message']}" for it in result.report[kind])
