"""A typo in an override or in the config does not give production a base layer's value unseen."""

import pytest
import yaml

from tests.follow.repos import kustomize, messages
from tests.pruning.scenario import PREFIX

BASE, PROD = {"user": "u", "password": "dev"}, {"password": "prod"}
LAYERS = [{"path": "base"}, {"path": "prod"}]


def only_on(selector):
    return {"annotations": {f"{PREFIX}clusters": selector}}


def labelled(scenario, env):
    scenario.configure(clusters=[scenario.project.cluster_entry("one", labels={"env": env})])


def with_prod(scenario, **fields):
    scenario.configure(layers=[LAYERS[0], LAYERS[1] | fields])


@pytest.fixture
def layered(scenario, project):
    """The config is in the repo, so that `diff` sees it change."""
    project.config = project.repo / "reconciler.yaml"
    project.run = (lambda run: lambda *args: run(*args, cwd=project.repo))(project.run)
    scenario.configure(layers=LAYERS)
    labelled(scenario, "prod")
    scenario.drop("anchor")
    scenario.define("anchor", folder="base")
    scenario.define("db", BASE, "base")
    scenario.define("db", PROD, "prod", **only_on("env=prod"))
    scenario.settle()
    return scenario


def diff_and_apply(scenario):
    diff = scenario.project.run("diff", "--base", "HEAD", "--output", "json")
    return diff, scenario.apply()


def drop_the_layers_namespace(scenario):
    scenario.configure(default_namespace="other")
    scenario.define("db", PROD, "prod", namespace=None)
    with_prod(scenario, namespace=scenario.namespace)
    scenario.settle()
    with_prod(scenario)


def rewrite(scenario, folder, name, data, **fields):
    manifest = scenario.project.secret(name, data, **fields)
    scenario.project.write_plain(f"{folder}/db.yaml", yaml.safe_dump(manifest))


def rename_with_its_file(scenario):
    scenario.drop("db", folder="prod")
    scenario.define("database", PROD, "prod")


# Each with words of the hold's reason.
TYPOS = {
    "name and file": (rename_with_its_file, "/database in its place"),
    "name": (lambda it: rewrite(it, "prod", "bd", {"password": "new"}), "/bd in its place"),
    "namespace": (lambda it: it.define("db", PROD, "prod", namespace="tpyo"), "defines tpyo/db"),
    "selector": (lambda it: it.define("db", PROD, "prod", **only_on("env=prd")), "there is none"),
    "label": (lambda it: labelled(it, "prd"), "with env=prod, and there is none"),
    "layer's namespace": (lambda it: with_prod(it, namespace="tpyo"), "to the namespace tpyo"),
    "layer's namespaces": (lambda it: with_prod(it, namespaces=["tpyo"]), "leave out"),
    "no namespace": (drop_the_layers_namespace, "to the namespace other"),
}


@pytest.mark.parametrize("typo", TYPOS)
def test_an_override_that_misses_its_secret_holds_it(layered, typo):
    slip, reason = TYPOS[typo]
    slip(layered)
    for result in diff_and_apply(layered):
        change = result.change("db", "one", layered.namespace)
        assert (change["hold"], reason in change["reason"]) == ("lost-layer", True)
    layered.define("unrelated", folder="base")
    commands = layered.held("db", "lost-layer", reason)
    assert layered.data("db") == BASE | PROD
    layered.run(commands[0])
    assert layered.data("db") == BASE


def test_a_rename_is_held_only_until_every_layer_has_it(layered):
    rewrite(layered, "base", "new", BASE)
    layered.held("db", "lost-layer", "base/db.yaml now defines")
    rewrite(layered, "prod", "new", PROD)
    layered.settle()
    assert layered.contents() == {"new": BASE | PROD}


def test_a_layer_that_may_no_longer_write_a_secret_does_not_delete_it(layered):
    layered.define("own", folder="prod")
    layered.settle()
    with_prod(layered, namespaces=["tpyo"])
    layered.held("own", "lost-layer", "leave out")
    layered.project.write_plain("prod/own.yaml", "kind: Secret\nmetadata: [\n")
    layered.held("own", "lost-layer", "leave out")


def test_an_override_may_be_deleted_or_given_to_another_cluster(layered, project, cluster2):
    other = layered.cluster.create_namespace()
    twin = project.secret("db", PROD, namespace=other)
    project.write_plain("prod/twin.yaml", yaml.safe_dump(twin))
    layered.define("db", PROD, "prod", **only_on("name=two"))
    project.use(one=layered.cluster, two=cluster2)
    cluster2.create_namespace(other)
    assert messages(layered.settle("--cluster", "one"), "warnings") == ""
    assert layered.data("db") == BASE


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_selector_for_another_reconcilers_clusters_is_no_typo(layered, is_deleted):
    theirs = layered.project.secret("db" if is_deleted else "x", PROD, **only_on("env=staging"))
    layered.project.write_plain("prod/staging.yaml", yaml.safe_dump(theirs))
    layered.settle()
    layered.define("db", PROD, "prod", **only_on("env=staging"))
    if is_deleted:
        layered.drop("db", folder="prod")
    assert messages(layered.settle(), "warnings") == ""
    assert layered.data("db") == BASE


def test_an_override_for_several_namespaces_may_be_narrowed_to_one(layered):
    other = layered.cluster.create_namespace()
    both = {f"{PREFIX}namespaces": f"{layered.namespace},{other}"}
    for folder, data in {"base": BASE, "prod": PROD}.items():
        layered.define("db", data, folder, namespace=None, annotations=both)
    layered.settle()
    layered.define("db", PROD, "prod", namespace=other)
    layered.settle()
    assert layered.data("db") == BASE


def test_a_deletion_for_a_selector_that_matches_no_cluster_is_warned_of(layered):
    layered.drop("db", folder="base")
    labelled(layered, "prd")
    for result in diff_and_apply(layered):
        assert result.change("db")["action"] == "delete"
        assert "is deleted because prod/db.yaml is for" in messages(result, "warnings")


def test_layers_that_swap_their_order_are_warned_of(layered):
    layered.configure(layers=LAYERS[::-1])
    for result in diff_and_apply(layered):
        assert "from base, prod to prod, base" in messages(result, "warnings")
    assert messages(layered.settle(), "warnings") == ""


def test_a_reference_that_is_no_longer_filled_in_is_warned_of(layered):
    data = {"url": "db://${password}@db", "script": "echo ${HOME}"}
    layered.define(
        "app", data | {"script": ""}, "prod", annotations={f"{PREFIX}substitute-from": "db"}
    )
    layered.settle()
    layered.define("app", data, "prod")
    for result in diff_and_apply(layered):
        warnings = messages(result, "warnings")
        assert "the new value of url has a ${...} that is not filled in" in warnings
        assert "script" not in warnings


def test_a_patch_whose_target_matches_no_secret_is_warned_of(layered, project):
    def aim_at(name):
        patch = {"path": "db.yaml", "target": {"kind": "Secret", "name": name}}
        kustomize(project, "prod", resources=["../base"], patches=[patch])

    layered.configure(layers=LAYERS[1:])
    kustomize(project, "base", resources=["anchor.yaml", "db.yaml"])
    aim_at("db")
    assert messages(layered.settle(), "warnings") == ""
    aim_at("bd")
    for result in (project.run("check"), *diff_and_apply(layered)):
        assert "patches[0].target matches no Secret" in result.stdout


def test_an_override_that_sops_encrypted_as_a_binary_file_is_held(layered, project):
    project.write("prod/db.yaml", project.secret("db", PROD))
    layered.settle()
    text = yaml.safe_dump(project.secret("db", {"password": "new"}))
    project.write_plain("prod/db.yaml", project.encrypt("prod/db.yaml.dec", text))
    layered.held("db", "unreadable", "prod/db.yaml: it was cut short or overwritten")
