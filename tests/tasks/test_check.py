import shlex
from pathlib import Path

import pytest
import yaml

from tests.tasks.repos import offline, rules, said, steer, stranger, with_keys

DISCOVERY = [{"kind": "cluster-api", "from": "one"}]
K8S = {"encrypted_regex": "^(data|stringData)$"}


def check(repo, *flags):
    return repo.run("check", "--output", "json", *flags)


def test_a_sound_repo_passes_with_and_without_keys_and_says_which(repo):
    repo.write("db.yaml", repo.secret("db", {"k": "v"}))
    result = check(repo, "--strict")
    assert (result.exit_code, result.report["not_decrypted"]) == (0, ["db.yaml"])
    assert "Without keys: 1 file" in repo.run("check").stdout
    with_keys(repo)
    report = check(repo).report
    assert (report["decrypted"], report["not_decrypted"]) == (["db.yaml"], [])


def test_only_keys_reveal_a_file_that_was_edited_without_sops(repo):
    repo.write("db.yaml", repo.secret("db", {"k": "v"}))
    repo.write_plain("db.yaml", repo.read("db.yaml").replace("name: db", "name: other"))
    assert check(repo).exit_code == 0
    with_keys(repo)
    assert "MAC mismatch" in said(check(repo).report["problems"])


def test_each_mistake_in_clear_is_a_problem_and_no_value_is_shown(repo):
    repo.configure(copy_sources=["*/app/*"], layers=[{"path": "base"}])

    def plain(name, **annotations):
        manifest = repo.secret(name, annotations=steer(**annotations))
        repo.write_plain(f"base/{name}.yaml", yaml.safe_dump(manifest))

    for path in ("base/clear.yaml", "outside/clear.yaml"):
        repo.write_plain(path, yaml.safe_dump(repo.secret("clear", {"k": "canary"})))
    repo.write("base/added.yaml", repo.secret("added", {"k": "v"}))
    edited = repo.read("base/added.yaml").replace("stringData:\n", "stringData:\n    x: canary\n")
    repo.write_plain("base/added.yaml", edited)
    plain("twin")
    repo.write_plain("base/twin2.yaml", repo.read("base/twin.yaml"))
    plain("typo", protcet="true")
    plain("selector", clusters="env in prod")
    plain("thief", copy_from="one/kube-system/x")
    plain("lost", copy_from="nowhere/app/x")
    plain("hen", copy_from="one/app/egg")
    plain("egg", copy_from="one/app/hen")
    result = check(repo)
    found = {it["file"]: it["message"] for it in result.report["problems"]}
    expected = {
        "base/clear.yaml": "never encrypted",
        "outside/clear.yaml": "never encrypted",
        "base/added.yaml": "never encrypted",
        "base/twin2.yaml": "also defined in base/twin.yaml",
        "base/typo.yaml": "did you mean secret-reconciler/protect",
        "base/selector.yaml": "not a label selector",
        "base/thief.yaml": "copy_sources",
        "base/lost.yaml": "neither listed nor discovered",
        "base/hen.yaml": "circle",
        "base/egg.yaml": "circle",
    }
    assert (result.exit_code, found.keys()) == (1, expected.keys())
    assert {file: part for file, part in expected.items() if part not in found[file]} == {}
    assert "canary" not in result.output


def test_a_chain_of_copies_is_refused_past_its_limit(repo):
    repo.configure(copy_sources=["*/app/*"])
    chain = [
        repo.secret(f"c{i}", annotations=steer(copy_from=f"one/app/c{i - 1}")) for i in range(1, 22)
    ]
    repo.write_plain("chain.yaml", yaml.safe_dump_all(chain))
    (problem,) = check(repo).report["problems"]
    assert "Secret c21: copy-from runs through more than 20" in problem["message"]


@pytest.mark.parametrize("discovery", [DISCOVERY, None])
def test_layers_that_no_listed_cluster_has_are_checked_too(repo, discovery):
    layers = [{"path": "edge", "clusters": "tier=edge"}, {"path": "c/{cluster}", "optional": True}]
    repo.configure(layers=layers, discovery=discovery)
    for folder in ("edge", "c/later"):
        repo.write_plain(f"{folder}/a.yaml", yaml.safe_dump_all([repo.secret(folder[0])] * 2))
    report = check(repo).report
    assert {it["file"] for it in report["problems"]} == {"edge/a.yaml", "c/later/a.yaml"}
    remarks = said(report["notes" if discovery else "warnings"])
    assert "tier=edge" in remarks
    assert "name=later" in remarks


def test_what_fails_only_on_a_cluster_that_may_not_exist_is_a_warning(repo):
    layers = [{"path": "prod", "clusters": "env=prod"}, {"path": "c/{cluster}"}]
    repo.configure(
        layers=layers, discovery=DISCOVERY, clusters=[offline("one") | {"target": False}]
    )
    kind = {"type": "kubernetes.io/tls"}
    repo.write("prod/a.yaml", repo.secret("a", {"tls.crt": "c", "tls.key": "k"}, **kind))
    repo.write("c/later/a.yaml", repo.secret("a", {"tls.crt": "c"}, **kind))
    result = check(repo)
    assert result.exit_code == 0, result
    assert "needs the key tls.key" in said(result.report["warnings"])


def test_files_that_no_layer_or_kustomization_reaches_fail_only_a_strict_check(repo):
    repo.configure(layers=[{"path": "base"}])
    repo.write_plain("base/kustomization.yaml", "resources: [a.yaml]")
    for path in ("base/a.yaml", "base/unlisted.yaml", "attic/b.yaml"):
        repo.write(path, repo.secret("a", {"k": "v"}))
    repo.write_plain("web/kustomization.yaml", "secretGenerator:\n- {name: a, envs: [a.env]}")
    repo.write_plain("api/generator.yaml", "kind: ksops\nsecretFrom:\n- {envs: [a.env]}")
    result = check(repo)
    assert {it["file"] for it in result.report["warnings"]} == {
        "web/kustomization.yaml",
        "api/generator.yaml",
        "base/unlisted.yaml",
        "attic/b.yaml",
    }
    assert (result.exit_code, check(repo, "--strict").exit_code) == (0, 1)


def test_what_flux_or_argo_would_change_in_a_layers_secrets_is_warned_of(repo):
    def said_of(version, kind, **spec):
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}
        repo.write_plain("clusters/sync.yaml", yaml.safe_dump(body))
        return said(check(repo).report["warnings"])

    flux = ("kustomize.toolkit.fluxcd.io/v1", "Kustomization")
    repo.configure(layers=[{"path": "apps"}])
    repo.write("apps/web/db.yaml", repo.secret("db", {"k": "v"}))
    others = [{"target": {"kind": "Deployment"}}]
    spec = {"path": "./apps/web/", "postBuild": {"substitute": {"A": "b"}}, "patches": others}
    assert "with spec.postBuild, which" in said_of(*flux, **spec, targetNamespace="app")
    with_keys(repo)
    assert said_of(*flux, **spec) == ""
    repo.write("apps/web/db.yaml", repo.secret("db", {"k": "${A}"}))
    spec["patches"] = [*others, {"target": {"name": "db"}}]
    fields = "spec.targetNamespace, spec.postBuild, spec.patches[1]"
    assert f"apps/web with {fields}, which" in said_of(*flux, **spec, targetNamespace="other")
    assert said_of(*flux, **spec | {"path": "./infrastructure"}) == ""
    source = {"path": "apps", "kustomize": {"namePrefix": "p-", "images": ["a=b"]}}
    argo = said_of("argoproj.io/v1alpha1", "Application", source=source)
    assert "with spec.source.kustomize.namePrefix, which" in argo


def run_printed(repo, warning):
    with_keys(repo)
    _, *arguments = shlex.split(warning["message"].split("`")[1])
    assert repo.run(*arguments, "--config", repo.config, cwd=repo.repo).exit_code == 0


def test_the_printed_command_brings_recipients_into_line(repo):
    repo.write("my dir/a.yaml", repo.secret("a", {"k": "v"}))
    new = stranger()
    rules(repo, K8S | {"age": f"{repo.recipient},{new}"})
    repo.write("b.yaml", repo.secret("b", {"k": "v"}))
    report = check(repo).report
    assert {it["id"]: it["files"] for it in report["recipients"]} == {
        repo.recipient: ["b.yaml", "my dir/a.yaml"],
        new: ["b.yaml"],
    }
    (warning,) = report["warnings"]
    assert f"lacks age {new}" in warning["message"]
    run_printed(repo, warning)
    assert check(repo, "--strict").exit_code == 0


def test_a_rotation_misses_no_file_whose_name_hides_its_store(repo):
    rules(repo, {})
    repo.write_plain("app.env.encrypted", repo.encrypt("app.env", "A=b\n"))
    generator = {"name": "a", "namespace": "app", "envs": ["app.env.encrypted"]}
    repo.write_plain("kustomization.yaml", yaml.safe_dump({"secretGenerator": [generator]}))
    repo.configure(kustomize={"name_hash": False})
    rules(repo, {"age": f"{repo.recipient},{stranger()}"})
    report = check(repo).report
    assert [it["files"] for it in report["recipients"]] == [["app.env.encrypted"]]
    run_printed(repo, report["warnings"][0])
    assert check(repo, "--strict").exit_code == 0


def test_the_hook_checks_the_tree_that_is_being_committed_and_not_the_source(repo):
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    assert hook["pass_filenames"] is False
    repo.write("a.yaml", repo.secret("a", {"k": "v"}))
    repo.write_plain("reconciler.yaml", "source: {url: 'https://127.0.0.1:1/secrets.git'}")
    repo.commit()
    arguments = shlex.split(hook["entry"])[1:]
    assert repo.run(*arguments, cwd=repo.repo).exit_code == 0
    repo.write_plain("b.yaml", yaml.safe_dump(repo.secret("b", {"k": "v"})))
    assert repo.run(*arguments, cwd=repo.repo).exit_code == 1
    assert repo.run("check", "--ref", "HEAD", cwd=repo.repo).exit_code == 0
