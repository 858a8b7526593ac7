"""`reconcile init` writes files that work at once, and overwrites none."""

import json
import stat
import subprocess

import pytest
import yaml
from pyrage import x25519

from reconciler.sops import rules
from reconciler.tasks.init.sops_config import sops_config_for

URL = "https://git.example.com/acme/deploy.git"


def flux(name, path, **spec):
    source = {"kind": "GitRepository", "name": "flux-system"}
    return {
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": name, "namespace": "flux-system"},
        "spec": {"path": path, "sourceRef": source, **spec},
    }


def application(name, path, namespace="argocd"):
    destination = {"name": "in-cluster", "namespace": namespace}
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {"source": {"repoURL": URL, "path": path}, "destination": destination},
    }


def write(project, files):
    for path, body in files.items():
        project.write_plain(path, yaml.safe_dump(body))


@pytest.fixture
def run(project, cluster):
    """Runs a command in the repo, as a user whose key is where sops looks."""

    def run(*args, cwd=project.repo, **env):
        defaults = {
            "KUBECONFIG": str(cluster.kubeconfig),
            "SOPS_AGE_KEY_FILE": str(project.age_key),
        }
        return project.run(*args, cwd=cwd, env=defaults | env)

    return run


def layers(project):
    return yaml.safe_load(project.read("reconciler.yaml"))["layers"]


def test_an_empty_folder_gets_a_key_and_its_first_secret_arrives(project, cluster, run, tmp_path):
    folder, key = tmp_path / "My Secrets", tmp_path / "config/sops/age/keys.txt"
    folder.mkdir()
    env = {"SOPS_AGE_KEY_FILE": None, "XDG_CONFIG_HOME": str(tmp_path / "config")}
    result = run("init", cwd=folder, **env)
    assert result.exit_code == 0
    assert "reconcile --once" in result.stdout
    assert "AGE-SECRET-KEY" not in result.stdout + result.stderr
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert run("--once", "--apply", cwd=folder, **env).exit_code == 0

    (folder / "db.yaml").write_text(yaml.safe_dump(project.secret("db", {"password": "pear"})))
    (folder / "app.env").write_text("PASSWORD=pear\n")
    for name in ("db.yaml", "app.env"):
        subprocess.run(["sops", "encrypt", "--in-place", name], cwd=folder, check=True)
        assert "pear" not in (folder / name).read_text()
    assert run("--once", "--apply", cwd=folder, **env).exit_code == 0
    assert cluster.data(project.namespace, "db") == {"password": "pear"}
    settings = yaml.safe_load((folder / "reconciler.yaml").read_text())
    current = yaml.safe_load(cluster.kubeconfig.read_text())["current-context"]
    assert settings["clusters"] == [{"name": current, "context": current}]
    assert (settings["name"], settings["prune"]["secrets"]) == ("my-secrets", "orphan")


def test_a_flux_repo_is_followed_from_its_bootstrap_path(project, cluster, run):
    write(
        project,
        {
            "clusters/prod/flux-system/gotk-sync.yaml": flux("flux-system", "./clusters/prod"),
            "clusters/prod/apps.yaml": flux("apps", "./apps", targetNamespace=project.namespace),
        },
    )
    project.write("apps/db.yaml", project.secret("db", {"password": "pear"}, namespace=None))
    assert run("init").exit_code == 0
    assert layers(project) == [{"path": "clusters/prod", "follow": "flux"}]
    assert run("--once", "--apply").exit_code == 0
    assert cluster.data(project.namespace, "db") == {"password": "pear"}


@pytest.mark.parametrize("origin", [None, "git@git.example.com:acme/deploy"])
def test_an_argocd_repo_is_followed_from_its_root_application(project, cluster, run, origin):
    if origin:
        project.git("remote", "add", "origin", origin)
    write(
        project,
        {
            "root.yaml": application("root", "argocd"),
            "argocd/db.yaml": application("db", "apps/db", project.namespace),
            "apps/db/kustomization.yaml": {"generators": ["ksops.yaml"]},
            "apps/db/ksops.yaml": {
                "apiVersion": "viaduct.ai/v1",
                "kind": "ksops",
                "metadata": {"name": "db"},
                "files": ["db.yaml"],
            },
        },
    )
    project.write("apps/db/db.yaml", project.secret("db", {"password": "pear"}, namespace=None))
    assert run("init").exit_code == 0
    assert layers(project) == [
        {"path": "root.yaml", "follow": "argocd"} | ({} if origin else {"repo": URL})
    ]
    assert run("--once", "--apply").exit_code == 0
    assert cluster.data(project.namespace, "db") == {"password": "pear"}


SYNC = {"sync": {"url": "oci://registry.example.com/deploy", "path": "./flux"}}


@pytest.mark.parametrize(
    "files",
    [
        {
            "k8s/x/i.yaml": {
                "apiVersion": "fluxcd.controlplane.io/v1",
                "kind": "FluxInstance",
                "spec": SYNC,
            }
        },
        {"k8s/x/i.yaml": {"kind": "HelmRelease", "spec": {"values": {"instance": SYNC}}}},
        {"k8s/helmfile.yaml": {"releases": [{"values": [{"instance": SYNC}]}]}},
        {"k8s/flux/config/self.yaml": flux("self", "./k8s/flux")},
        {"k8s/apps/off/ks.yaml": flux("off", "./k8s/apps/off/app"), "k8s/apps/off/app/a.yaml": {}},
    ],
    ids=["instance", "release", "helmfile", "delivers itself", "switched off"],
)
def test_flux_is_found_without_gotk_sync(project, run, files):
    write(project, {"k8s/flux/apps.yaml": flux("apps", "./apps"), **files})
    write(project, {"k8s/apps/kustomization.yaml": {"resources": []}})
    assert run("init").exit_code == 0
    assert layers(project) == [{"path": "k8s/flux", "follow": "flux"}]


def test_several_candidates_are_listed_and_nothing_is_written(project, run):
    project.remove(".sops.yaml")
    project.write_plain("apps/README", "")
    write(project, {f"clusters/{it}/apps.yaml": flux("apps", "./apps") for it in ("dev", "prod")})
    project.commit()
    result = run("init")
    assert result.exit_code == 2
    assert "--path clusters/dev" in result.stderr
    assert "--path clusters/prod" in result.stderr
    for path in ("nowhere", "../other", "apps"):
        assert run("init", "--path", path).exit_code == 2
    assert "top of the repo" in run("init", cwd=project.repo / "apps").stderr
    assert project.git("status", "--porcelain") == ""
    assert run("init", "--path", "./clusters/prod/").exit_code == 0
    assert layers(project) == [{"path": "clusters/prod", "follow": "flux"}]


def test_the_overlays_of_a_kustomize_tree_are_the_candidates(project, cluster, run):
    project.write("base/db.yaml", project.secret("db", {"password": "pear"}))
    write(project, {"base/kustomization.yaml": {"resources": ["db.yaml"]}})
    for name in ("dev", "prod"):
        overlay = {"resources": ["../../base"], "namePrefix": f"{name}-"}
        write(project, {f"overlays/{name}/kustomization.yaml": overlay})
    assert run("init").stderr.count("--path ") == 2
    assert run("init", "--path", "overlays/prod").exit_code == 0
    assert run("--once", "--apply").exit_code == 0
    assert cluster.data(project.namespace, "prod-db") == {"password": "pear"}


def test_folders_that_define_the_same_secret_are_candidates_over_their_base(project, run):
    for name in ("base", "dev", "prod"):
        project.write(f"{name}/db.yaml", project.secret("db", {"password": name}))
    assert run("init").stderr.count("--path ") == 2
    assert run("init", "--path", "prod").exit_code == 0
    assert layers(project) == [{"path": "base"}, {"path": "prod"}]


def test_encrypted_files_give_the_recipients_and_no_key_is_made(project, run, tmp_path):
    project.write("db.yaml", project.secret("db", {"password": "pear"}))
    project.remove(".sops.yaml")
    result = run("init", SOPS_AGE_KEY_FILE=str(tmp_path / "key"), XDG_CONFIG_HOME=str(tmp_path))
    assert "no key here decrypts 1 file" in result.stdout
    assert list(tmp_path.iterdir()) == []
    assert project.recipient in project.encrypt("new.yaml", "data: {a: b}")


def test_where_files_have_different_recipients_none_gains_a_reader(project):
    dev, prod = (str(x25519.Identity.generate().to_public()) for _ in range(2))
    cloud = {
        ("kms", "arn:aws:kms:eu-west-1:1:key/a+arn:aws:iam::1:role/b"),
        ("gcp_kms", "projects/a"),
        ("azure_kv", "https://a.example.com/keys/b"),
    }
    files = {
        "dev (old)/a.yaml": (frozenset({("age", dev)}),),
        "prod/a.yaml": (frozenset({("age", prod)}),),
        "mixed/a.yaml": (frozenset(cloud), frozenset({("pgp", "AB12")})),
        "mixed/b.env": (frozenset({("age", dev)}),),
    }
    written = rules.read(sops_config_for(files).encode())
    assert {path: written.recipients(path) for path in files} == files
    assert written.recipients("elsewhere/a.yaml") is None
    project.write_plain(".sops.yaml", sops_config_for(files))
    encrypted = project.encrypt("dev (old)/new.yaml", "data: {a: b}")
    assert (dev in encrypted, prod in encrypted) == (True, False)


def test_nothing_is_overwritten(project, run):
    key = project.age_key.read_text()
    project.remove(".sops.yaml")
    assert run("init").exit_code == 0
    assert project.recipient in project.read(".sops.yaml")
    project.write_plain("reconciler.yaml", "name: mine\n")
    project.commit()
    assert json.loads(run("init", "--output", "json").stdout)["written"] == []
    assert run("init", "--cluster", "other").exit_code == 2
    assert (project.git("status", "--porcelain"), project.age_key.read_text()) == ("", key)


def test_a_key_file_that_cannot_be_read_is_left_alone(project, run, tmp_path):
    project.remove(".sops.yaml")
    project.age_key.write_text("age-encryption.org/v1\n")
    assert "holds no plain age key" in run("init", XDG_CONFIG_HOME=str(tmp_path)).stdout
    assert project.age_key.read_text() == "age-encryption.org/v1\n"
    assert not (project.repo / ".sops.yaml").exists()


def test_the_files_that_need_attention_are_listed(project, run):
    project.write("edited.yaml", project.secret("a", {"password": "pear"}, labels={"x": "before"}))
    project.write_plain("edited.yaml", project.read("edited.yaml").replace("before", "after"))
    write(project, {"clear.yaml": project.secret("b", {"password": "plum"})})
    result = run("init", "--output", "json")
    problems = {it["file"]: it["message"] for it in json.loads(result.stdout)["problems"]}
    assert problems.keys() == {"edited.yaml", "clear.yaml"}
    assert "MAC" in problems["edited.yaml"]
    assert "plum" not in result.stdout


def test_a_context_whose_name_cannot_be_a_clusters_gives_its_last_part(project, run):
    context = "arn:aws:eks:eu-west-1:1:cluster/prod"
    assert "has no context" in run("init", "--cluster", context).stdout
    clusters = yaml.safe_load(project.read("reconciler.yaml"))["clusters"]
    assert clusters == [{"name": "prod", "context": context}]


def test_a_value_in_clear_that_no_layer_reaches_is_only_a_warning(project, run):
    sample = project.secret("sample", {"password": "change-me"})
    write(project, {"cluster/a.yaml": flux("a", "./cluster"), "docs/sample.yaml": sample})

    result = run("init")
    assert result.exit_code == 0
    assert "Warning: docs/sample.yaml: Secret sample" in result.stdout
