"""The installed package does the main job with neither the checkout nor the sandbox."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from reconciler import __version__

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repo of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("reconciler", "sandbox"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for words in ("init --quiet", "add --all", "commit --quiet --message Release"):
        run("git", *words.split(), cwd=folder)
    return folder


def built_wheel(source, folder):
    """It is made from the source archive, which has no .git."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = filter(Path.is_file, (source / "reconciler").rglob("*"))
    assert shipped == {str(file.relative_to(source)) for file in files}
    return wheel


def version_line(source, suffix=""):
    commit = run("git", "rev-parse", "HEAD", cwd=source).strip()
    return f"secret-reconciler {__version__} (commit {commit}{suffix})\n"


def git_url(source, _folder):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [built_wheel, git_url])
def test_a_fresh_install_applies_a_repo(package, source, project, cluster, tmp_path):
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin/python"
    (site,) = prefix.glob("lib/*/site-packages")
    # A folder that a .pth file names has its own .pth files ignored, and so the editable install.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-build-isolation", "--no-deps", "--ignore-installed")
    pip = (python, "-m", "pip", "--isolated", "--disable-pip-version-check")
    run(*pip, "install", *offline, "--no-compile", package(source, tmp_path), cwd=tmp_path)
    where = "from importlib.util import find_spec as f; print(f('reconciler').origin, f('sandbox'))"
    assert run(python, "-c", where, cwd=tmp_path) == f"{site}/reconciler/__init__.py None\n"

    assert run(prefix / "bin/reconcile", "--version", cwd=project.repo) == version_line(source)

    project.write("a.yaml", project.secret("db", {"password": "p"}))
    project.commit()
    assert "password" in run(prefix / "bin/reconcile", "--once", "--apply", cwd=project.folder)
    assert cluster.data(project.namespace, "db") == {"password": "p"}


def test_the_version_names_the_commit_of_a_checkout_and_of_an_images_build(source, tmp_path):
    def version():
        return run(sys.executable, "-B", "-m", "reconciler", "--version", cwd=tmp_path)

    run("git", "clone", "--quiet", source, tmp_path, cwd=source)
    run("git", "tag", "--annotate", "--message=Tag", "v1", cwd=tmp_path)
    assert version() == version_line(source)
    (tmp_path / "README.md").write_text("Changed")
    assert version() == version_line(source, "-dirty")

    shutil.rmtree(tmp_path / ".git")
    for given, expected in (("", ""), ("abc123", " (commit abc123)")):
        (tmp_path / "COMMIT").write_text(f"{given}\n")  # As the Dockerfile does.
        assert version() == f"secret-reconciler {__version__}{expected}\n"
