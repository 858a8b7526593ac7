"""What we are measured beside: sops with kubectl, flux, and the floor."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import urllib3

from benchmarks.corpus import fresh_data
from benchmarks.measure import timed
from reconciler.cluster.api import APPLY
from reconciler.model.identity import SecretId
from reconciler.model.marks import OWNER_LABEL, RECORD
from reconciler.model.record import Record
from sandbox.client import secret_manifest, secret_path

_AT_A_TIME = 8  # The floor is no lower with 16.


def _output(*command, given=None):
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, timeout=900)
    assert done.returncode == 0, f"{command}: {done.stderr.decode()[-2000:]}"
    return done.stdout


def sops_decrypt(files):
    """Two at a time. Returns the documents as one stream."""
    with ThreadPoolExecutor(2) as pool:
        return b"---\n".join(pool.map(lambda file: _output("sops", "decrypt", file), files))


def kubectl(server, namespace, verb, documents, *flags):
    access = ("--kubeconfig", server.kubeconfig, "--cache-dir", server.folder / "kubectl")
    _output(
        "kubectl", *access, "-n", namespace, verb, "--server-side", *flags, "-f-", given=documents
    )


def sops_piped_to_kubectl(server, namespace, file):
    access = '--kubeconfig "$2" --cache-dir "$3" -n "$4"'
    script = f'sops decrypt "$1" | kubectl {access} apply --server-side -f-'
    _output("sh", "-c", script, "sh", file, server.kubeconfig, server.folder / "kubectl", namespace)


def flux_build(repo, definition):
    """Of the app that the file is named after. A dry run neither decrypts nor asks a cluster."""
    arguments = ["kustomization", definition.stem, "--path", repo / definition.stem, "--dry-run"]
    arguments += ["--kustomization-file", definition, "--kubeconfig", "/dev/null"]
    assert b"kind: Secret" in _output("flux", "build", *arguments)


def flux_diff_seconds(server, folder, documents):
    """On files that are already decrypted, and already applied as Flux would apply them."""
    namespace = server.create_namespace()
    (folder / namespace).mkdir()
    for number, document in enumerate(documents.split(b"---\n")):
        (folder / namespace / f"{number}.yaml").write_bytes(document)
    spec = {"interval": "1m", "prune": False, "targetNamespace": namespace}
    spec["sourceRef"] = {"kind": "GitRepository", "name": "secrets"}
    kind = server.install_crd("kustomize.toolkit.fluxcd.io", "Kustomization")
    definition = folder / f"{namespace}.json"
    definition.write_text(json.dumps(kind.create(namespace, "secrets", spec=spec)))
    arguments = ["kustomization", "secrets", "--path", folder / namespace, "-n", namespace]
    arguments += ["--kustomization-file", definition, "--kubeconfig", server.kubeconfig]
    built = _output("flux", "build", *arguments, "--dry-run")
    kubectl(server, namespace, "apply", built, "--field-manager=kustomize-controller")
    arguments += ["--kube-api-qps=10000", "--kube-api-burst=10000"]  # By default, 50 a second.
    return timed(lambda: _output("flux", "diff", *arguments, "--progress-bar=false"))


def floor_seconds(places):
    """Bare applies to each (server, namespace, name), of ready-made bodies such as ours."""
    with ExitStack() as stack:
        lanes = {server: _lane(server, stack) for server in {place[0] for place in places}}
        requests = [
            (lanes[server], secret_path(namespace, name), _body(namespace, name))
            for server, namespace, name in places
        ]
        return timed(
            lambda: [it.result() for it in [submit(path, body) for submit, path, body in requests]]
        )


def _lane(server, stack):
    """Threads for one server, each with a connection that is made before the clock starts."""
    pool = urllib3.connection_from_url(
        server.url, ca_certs=str(server.ca_file), maxsize=_AT_A_TIME, block=True
    )
    threads = stack.enter_context(ThreadPoolExecutor(_AT_A_TIME))
    all_open = threading.Barrier(_AT_A_TIME)
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": APPLY}

    def connect(_):
        response = pool.urlopen("GET", "/livez", timeout=60, preload_content=False)
        all_open.wait(60)
        response.drain_conn()

    def send(path, body):
        url = f"{path}?fieldManager=floor&force=true"
        assert pool.urlopen("PATCH", url, body, headers, timeout=60).status < 300

    list(threads.map(connect, range(_AT_A_TIME)))
    return partial(threads.submit, send)


def warm_up(server):
    """The first writes find a server cold."""
    namespace = server.create_namespace()
    floor_seconds([(server, namespace, f"warm-{number}") for number in range(500)])
    server.delete(secret_path(namespace))


def _body(namespace, name):
    data = fresh_data()
    record = Record(
        "floor", "one", SecretId(namespace, name), False, (".",), tuple(data), (), (), ()
    )
    marks = {"labels": {OWNER_LABEL: "floor"}, "annotations": {RECORD: record.dump()}}
    return json.dumps(secret_manifest(namespace, name, data, type="Opaque", **marks)).encode()
