"""The built image, run as the cluster-wide manifests would run it. Only `make image-test` asks."""

import json
import signal

import psutil
import pytest
import yaml

from sandbox.image import built_image
from sandbox.process import LOOPBACK, Port, eventually
from tests.deploy.installation import Installation
from tests.deploy.manifests import config_of, container_of
from tests.sops.oracle import age_key, pgp_key, run
from tests.support.daemon import http
from tests.support.git_servers import ssh_git

ARBITRARY_USER = "123456:0"  # As OpenShift assigns: it has no passwd entry.


@pytest.fixture(scope="module")
def image():
    with built_image() as built:
        yield built


def files_of(image):
    """When each last changed. buildah itself touches the folder /run, which only root may."""
    return {it: it.lstat().st_ctime_ns for it in image.root.rglob("*") if it != image.root / "run"}


def folder_of(path, files):
    path.mkdir()
    for name, text in files.items():
        (path / name).write_text(text)
    return path


def test_it_runs_as_a_numeric_user_who_is_not_root(image):
    assert image.config["User"] == "65532:65532"
    assert image.run("id", "-u") == "65532"


def test_the_tools_run(image):
    for command, answer in {
        "reconcile --version": f"(commit {image.commit})",
        "git --version": "git version",
        "ssh -V 2>&1": "OpenSSH",
        "gpg --version": "GnuPG",
        "sops --version --disable-version-check": "sops 3.",
        "ps --version": "procps",
    }.items():
        assert answer in image.run("sh", "-c", command)


def define_one_secret_per_kind_of_key(project, tmp_path):
    """age is read in process, post-quantum age by sops, and PGP by gpg. Returns the key files."""
    quantum = age_key(tmp_path / "quantum.key", "-pq")
    fingerprint = pgp_key(tmp_path / "g")
    exported = run("gpg", "--homedir", tmp_path / "g", "--armor", "--export-secret-keys").stdout
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GNUPGHOME", str(tmp_path / "g"))
        for name, flag in {
            "age": f"--age={project.recipient}",
            "quantum": f"--age={quantum}",
            "pgp": f"--pgp={fingerprint}",
        }.items():
            plain = yaml.safe_dump(project.secret(name, {"password": name}))
            project.write_plain(f"{name}.yaml", project.encrypt(f"{name}.yaml", plain, flag))
    run("gpgconf", "--homedir", tmp_path / "g", "--kill", "all")
    project.commit()
    both = project.age_key.read_text() + (tmp_path / "quantum.key").read_text()
    return {"age.key": both, "pgp.key": exported.decode()}


@pytest.mark.parametrize("user", [None, ARBITRARY_USER])
def test_the_daemon_applies_writes_only_to_tmp_and_ends_on_sigterm(
    image, project, cluster, tmp_path, user
):
    installed = Installation(project, "cluster-wide")
    container = container_of(installed.objects)
    keys = define_one_secret_per_kind_of_key(project, tmp_path)
    with ssh_git(tmp_path / "sshd") as git, Port() as status:
        config = yaml.safe_load(config_of(installed.objects)) | {"name": project.owner}
        config["source"]["url"] = f"{git.url}{project.repo}"
        config["server"]["listen"], config["webhook"]["listen"] = status.address, f"{LOOPBACK}:0"
        config["keys"]["external"] = {"age": ["age1pq1*"]}
        setup = keys | {
            "reconciler.yaml": yaml.safe_dump(config),
            "ssh.key": git.key_file.read_text(),
            "known_hosts": git.known_hosts_file.read_text(),
            "status.token": "not-a-real-token",
            "hook.secret": "not-a-real-secret",
        }
        account = {"token": installed.token, "ca.crt": cluster.ca_file.read_text()}
        volumes = {
            "/etc/secret-reconciler": folder_of(tmp_path / "setup", setup),
            "/run/secrets/kubernetes.io/serviceaccount": folder_of(tmp_path / "account", account),
            "/tmp": folder_of(tmp_path / "tmp", {}),
        }
        volumes["/tmp"].chmod(0o777)
        env = {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": cluster.port.number}
        pod = {"user": user, "volumes": volumes, "env": env | {"AWS_EC2_METADATA_DISABLED": "true"}}
        # The manual's init container. It also makes the mount points, which are not our doing.
        load = "gpg --batch --import /etc/secret-reconciler/pgp.key && gpgconf --kill all"
        image.run("sh", "-c", load, **pod)
        before = files_of(image)

        with image.start(container["args"], tmp_path / "log", **pod) as daemon:
            daemon.wait_until(lambda: len(cluster.secrets(project.namespace)) == 3, timeout=60)
            for name in ("age", "quantum", "pgp"):
                assert cluster.data(project.namespace, name) == {"password": name}
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert (
                    http(f"http://{status.address}{container[probe]['httpGet']['path']}")[0] == 200
                )

            inside = psutil.Process(daemon.pid).children(recursive=True)
            (init,) = (it for it in inside if it.name() == "tini")
            assert init.uids().real == int((user or image.config["User"]).partition(":")[0])
            (agent,) = (it for it in init.children() if it.name() == "gpg-agent")
            agent.kill()
            eventually(lambda: not psutil.pid_exists(agent.pid), what="the orphan to be reaped")

            init.send_signal(signal.SIGTERM)
            assert daemon.wait(60) == 0

    logged = [json.loads(line) for line in daemon.log.read_text().splitlines()]
    assert [entry for entry in logged if entry["level"] != "info"] == []
    after = files_of(image)
    assert [path for path in before | after if before.get(path) != after.get(path)] == []
