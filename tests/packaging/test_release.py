"""The release workflow. Its steps that need no registry are run as written."""

import os
import shutil
import subprocess

import pytest
import yaml

from reconciler import __version__
from tests.deploy.chart import helm
from tests.deploy.manifests import ROOT, container_of

WORKFLOW = ROOT / ".github/workflows/release.yaml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
SCRIPTS = {step["name"]: step["run"] for job in JOBS for step in job["steps"] if "run" in step}
IMAGE = "registry.example.com/team/secret-reconciler"


def run_step(name, folder, **variables):
    command, env = ["bash", "-eo", "pipefail", "-c", SCRIPTS[name]], os.environ | variables
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)


def test_it_passes_actionlint_and_splices_nothing_into_its_scripts():
    linted = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout
    assert not [script for script in SCRIPTS.values() if "${{" in script]


@pytest.mark.parametrize(
    ("tag", "image", "complaint"),
    [
        (f"v{__version__}", IMAGE, ""),
        ("v0.0.0", IMAGE, f"must be v{__version__}"),
        (f"v{__version__}", "//secret-reconciler", "Set the repository variables"),
    ],
)
def test_it_stops_at_a_wrong_tag_or_a_missing_variable(tmp_path, tag, image, complaint):
    output = tmp_path / "output"
    variables = {"GITHUB_REF_NAME": tag, "IMAGE": image, "GITHUB_OUTPUT": str(output)}
    done = run_step("Check the tag and the variables", ROOT, **variables)
    assert (done.returncode, complaint in done.stdout) == (bool(complaint), True)
    assert complaint or output.read_text() == f"version={__version__}\n"


def test_the_packaged_chart_runs_the_image_that_was_signed(tmp_path):
    shutil.copytree(ROOT / "config/chart", tmp_path / "config/chart")
    digest = f"sha256:{'1' * 64}"
    assert run_step("Package the chart", tmp_path, IMAGE=IMAGE, DIGEST=digest).returncode == 0
    text = helm("template", tmp_path / f"chart/secret-reconciler-{__version__}.tgz")
    image = container_of(list(filter(None, yaml.safe_load_all(text))))["image"]
    assert image == f"{IMAGE}:{__version__}@{digest}"
