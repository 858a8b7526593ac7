"""What the manual shows can be pasted, and gives what the manual says."""

import io
import re
import shlex
from dataclasses import replace

import click
import pytest
import yaml

from reconciler.cli import main
from reconciler.config.load import load_config
from reconciler.config.settings import Settings
from reconciler.model.change import Action, NameChanges
from reconciler.model.report import AccessChange
from reconciler.model.rollout import RolloutReport, WaveReport, WaveState
from reconciler.report.document import change_to_document, to_document
from reconciler.report.text import write_text
from reconciler.report.waves import rollout_to_document
from tests.definitions.repos import compose
from tests.manual.pages import PAGES, ROOT, fenced, spans
from tests.report.samples import change, cluster, report, varied


def examples(is_wanted):
    return [
        pytest.param(text, id=page)
        for page in PAGES
        for text in fenced(page, "yaml")
        if isinstance(first := next(yaml.safe_load_all(text)), dict) and is_wanted(first)
    ]


def commands(page):
    scripts = "".join(fenced(page, "sh")).replace("\\\n", " ")
    for line in [*scripts.split("\n"), *spans(page)]:
        if line.startswith("reconcile ") and " [--" not in line:  # A synopsis is generated.
            yield shlex.split(re.split(r" 2?[|&>#]", line)[0])[1:]


@pytest.mark.parametrize("text", examples(lambda it: it.keys() & Settings.model_fields.keys()))
def test_each_config_loads(text, tmp_path):
    if "clusters" not in (settings := yaml.safe_load(text)):  # An excerpt.
        text = yaml.safe_dump({"name": "prod", "clusters": [{"name": "mgmt"}]} | settings)
    (tmp_path / "reconciler.yaml").write_text(text)
    load_config(tmp_path / "reconciler.yaml")


@pytest.mark.parametrize("text", examples(lambda it: it.get("kind") == "Secret"))
def test_each_definition_is_valid(text):
    desired = compose({"a.yaml": text}, copy_sources=["*/*/*"])
    assert (desired.problems, desired.warnings) == ((), ())


def test_each_command_is_one_that_the_parser_takes():
    found = [(page, words) for page in PAGES for words in commands(page)]
    assert found
    for page, words in found:
        command = main.commands.get(words[0], main) if words else main
        rest = words if command is main else words[1:]
        if command is not main and isinstance(command, click.Group) and rest:
            command, rest = command.commands[rest[0]], rest[1:]
        try:
            _, left_over, _ = command.make_parser(click.Context(command)).parse_args(list(rest))
        except click.UsageError as error:
            pytest.fail(f"{page}: {words}: {error}")
        assert not left_over, (page, words)


def test_the_sample_plan_is_what_the_renderer_writes():
    quiet = [change(f"app/quiet-{number}") for number in range(14)]
    created = change("app/api", Action.CREATE, keys=NameChanges(added=("token",)))
    updated = change(
        "app/db",
        Action.UPDATE,
        adopted=True,
        keys=NameChanges(changed=("password",), removed=("old",)),
        labels=NameChanges(added=("team",)),
        restarts=("Deployment/api",),
    )
    stream = io.StringIO()
    write_text(
        report(cluster("eu-1", created, updated, *quiet[2:]), cluster("us-1", *quiet)), stream
    )
    assert [stream.getvalue()] == fenced("docs/reference/reports.md", "text")


def test_the_table_of_json_fields_is_complete():
    page = (ROOT / "docs/reference/reports.md").read_text()
    document = to_document(varied())
    secrets = [it for each in document["clusters"] for it in each["secrets"]]
    wave = WaveReport("prod", None, WaveState.WAITING)
    waves = RolloutReport((wave, replace(wave, upcoming=("app/db",))))
    rare = {"reverted": True, "command_labels": ("To lift it",)}
    diff = varied(base="main", rollout=waves, access=(AccessChange("db.yaml", ("bob",)),))
    for row, objects in (
        ("Report", [document, to_document(diff)]),
        ("Wave", rollout_to_document(waves)["waves"]),
        ("Cluster", document["clusters"]),
        ("Secret", [*secrets, change_to_document(change("app/db", **rare))]),
    ):
        cells = re.search(rf"^\| ?{row} ?\|(.*)\|(.*)\|$", page, re.M).groups()
        always, sometimes = (set(re.findall(r"`(\w+)`", cell)) for cell in cells)
        assert always == set.intersection(*map(set, objects))
        assert always | sometimes == set.union(*map(set, objects))


def test_the_sample_explanation_is_what_the_command_prints(project, cluster):
    layers = [{"path": "base"}, {"path": "prod", "clusters": "env=prod"}]
    entry = project.cluster_entry("eu-1", labels={"env": "prod"}, prune={"secrets": "delete"})
    project.configure(layers=layers, clusters=[entry])
    project.write("base/db.yaml", project.secret("db", {"user": "u", "password": "1"}))
    project.write("prod/db.yaml", project.secret("db", {"password": "2"}))
    project.apply()
    cluster.edit_secret(project.namespace, "db", {"password": "3"})
    printed = project.run("explain", f"{project.namespace}/db").stdout
    (sample,) = [
        it for it in fenced("docs/reference/definitions.md", "text") if it.startswith("Cluster: ")
    ]
    assert sample in printed.replace(project.namespace, "app")
