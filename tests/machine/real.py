"""The command, on an encrypted git repo and two real API servers."""

from functools import partial

from sandbox.client import secret_path, unique
from sandbox.proxy import Answer
from tests.machine.backend import OWNER, Backend
from tests.machine.state import SOURCE, Outcome


class RealBackend(Backend):
    is_whole_command = True

    def __init__(self, spoilt, project, proxies):
        super().__init__(spoilt)
        self.prefix = unique("m") + "-"
        self.clusters = {name: proxy.server for name, proxy in proxies.items()}
        self._project, self._proxies = project, proxies
        self._places, self._ciphertexts = set(), {}

    def encrypted(self, text):
        if text not in self._ciphertexts:
            self._ciphertexts[text] = self._project.encrypt("secret.yaml", text)
        return self._ciphertexts[text]

    def commit(self, files):
        for folder in self._project.repo.glob("[!.]*"):
            self._project.remove(folder.name)
        for path, content in files.items():
            self._project.write_plain(path, content)
        self._project.commit()

    def set_namespace(self, cluster, name, labels):
        self.clusters[cluster].create_namespace(self.prefix + name, labels)
        self._places.add((cluster, name))

    def set_owner(self, cluster, namespace, exists):
        server = self.clusters[cluster]
        path = f"/api/v1/namespaces/{self.prefix}{namespace}/configmaps"
        if server.find(f"{path}/{OWNER['name']}"):
            server.delete(f"{path}/{OWNER['name']}")
        if not exists:
            return None
        return server.create(path, {"metadata": {"name": OWNER["name"]}})["metadata"]["uid"]

    def deny(self, cluster, denied):
        self._proxies[cluster].rule = partial(self._refuse, denied)

    def _refuse(self, denied, request):
        asks_for = {
            "namespaces": request.path == "/api/v1/namespaces",
            "source": request.path == secret_path(self.prefix + SOURCE[1], SOURCE[2]),
            "owners": request.resource == "configmaps",
        }
        return Answer(403) if any(asks_for[it] for it in denied) else None

    def contents(self):
        return {
            (cluster, namespace, name): found
            for cluster, namespace in self._places
            for name, found in self.clusters[cluster].secrets(self.prefix + namespace).items()
        }

    def run(self, options, *, apply):
        self._project.configure(**self.settings(options))
        flags = [f"--allow={hold}" for hold in sorted(options.allow)] + ["--apply"] * apply
        result = self._project.run("--once", "--output", "json", *flags)
        assert {it["state"] for it in result.report["clusters"]} == {"ok"}, result
        for cluster in result.report["clusters"]:
            for it in cluster["secrets"]:
                address = cluster["name"], it["namespace"].removeprefix(self.prefix), it["name"]
                self.note_commands(address, it.get("commands"))
        return {
            (cluster["name"], it["namespace"].removeprefix(self.prefix), it["name"]): Outcome(
                it["action"],
                it["hold"],
                *(tuple(it["keys"][kind]) for kind in ("added", "changed", "removed")),
            )
            for cluster in result.report["clusters"]
            for it in cluster["secrets"]
        }
