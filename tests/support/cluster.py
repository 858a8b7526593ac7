"""A real API server with all that tests do to one. The basics are in `sandbox.client.Client`."""

from contextlib import contextmanager
from dataclasses import dataclass

from sandbox.client import secret_path, unique
from sandbox.process import eventually
from sandbox.servers import ApiServer
from tests.support.admission import Webhook, denying_policy
from tests.support.watcher import Watcher

_RBAC = "rbac.authorization.k8s.io"


def rule(verbs, resources="secrets", group=""):
    """An RBAC rule: `rule("get list watch")`, `rule("get patch", "deployments", "apps")`."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


@dataclass(frozen=True)
class CustomKind:
    """An installed CRD. Leave the namespace as None for a cluster-scoped one, or to list all."""

    cluster: ApiServer
    api_version: str
    kind: str
    plural: str

    def path(self, namespace=None, name=None):
        scope = f"namespaces/{namespace}" if namespace else None
        return "/".join(filter(None, [f"/apis/{self.api_version}", scope, self.plural, name]))

    def create(self, namespace, name, metadata=None, **fields):
        body = {"apiVersion": self.api_version, "kind": self.kind, **fields}
        body["metadata"] = {"name": name, **(metadata or {})}
        return self.cluster.create(self.path(namespace), body)

    def delete(self, namespace, name):
        self.cluster.delete(self.path(namespace, name))


class Cluster(ApiServer):
    """Tests share these, so each keeps to namespaces and names of its own."""

    def restore(self, namespace, name, managed_fields=True):
        """Deletes a Secret and creates it again as Velero would: new UID, no ownerReferences."""
        path = secret_path(namespace, name)
        backup = self.get(path)
        old = backup["metadata"]
        backup["metadata"] = {key: old.get(key) for key in ("name", "labels", "annotations")}
        self.delete(path)
        self.create(secret_path(namespace), backup, "velero-server")
        # A list of one empty entry is how the server is told to clear the field.
        managers = (managed_fields and old.get("managedFields")) or [{}]
        return self.patch(path, {"metadata": {"managedFields": managers}}, "velero-server")

    def kubeconfig_with(self, rules, namespaces=None):
        """The kubeconfig of a new service account that may do exactly what `rules` say.

        They become a Role in each of `namespaces`, or else one ClusterRole. See `rule`.
        """
        name, accounts = unique("account"), "/api/v1/namespaces/default/serviceaccounts"
        self.create(accounts, {"metadata": {"name": name}})
        for namespace in [None] if namespaces is None else namespaces:
            kind = "Role" if namespace else "ClusterRole"
            scope = f"namespaces/{namespace}/" if namespace else ""
            path = f"/apis/{_RBAC}/v1/{scope}{kind.lower()}"
            self.create(f"{path}s", {"metadata": {"name": name}, "rules": rules})
            binding = {
                "metadata": {"name": name},
                "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
            }
            self.create(f"{path}bindings", binding)
            if rules:
                self._await_grant(f"system:serviceaccount:default:{name}", namespace, rules)
        issued = self.create(f"{accounts}/{name}/token", {"spec": {"expirationSeconds": 86400}})
        return self.kubeconfig_for({"token": issued["status"]["token"]})

    def _await_grant(self, user, namespace, rules):
        granted = next(rule for rule in rules if "resources" in rule)
        attributes = {
            "namespace": namespace,
            "group": granted["apiGroups"][0],
            "resource": granted["resources"][0],
            "verb": granted["verbs"][0],
            "name": granted.get("resourceNames", [None])[0],
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        eventually(lambda: self.create(path, review)["status"]["allowed"], what="the role to apply")

    def deny(self, namespace, operations, expression="false", message="denied by policy", names=()):
        """A `with` block in which a ValidatingAdmissionPolicy refuses requests for Secrets.

        `operations` is "DELETE", or such as ["CREATE", "UPDATE"]; `names` narrows it to those
        Secrets. `expression` is the policy's CEL, so a request *passes* if it is true.
        The server takes up to a second at each end of the block.
        """
        return denying_policy(self, namespace, operations, expression, message, names)

    def webhook(self, namespace, operations=("CREATE", "UPDATE", "DELETE"), **options):
        """A `with` block in which a real Webhook judges the namespace's Secrets.

        It is a validating one unless `mutating=True`. The server waits `timeout` seconds for it.
        """
        return Webhook(self).registered(namespace, operations, **options)

    @contextmanager
    def watch(self, namespace):
        """A `with` block in which a Watcher records each change to the namespace's Secrets."""
        watcher = Watcher(self, namespace)
        try:
            yield watcher
        finally:
            watcher.close()

    def install_crd(self, group, kind, version="v1", plural=None, namespaced=True):
        """Installs a kind that takes any fields, unless it is there, and returns its CustomKind."""
        custom = CustomKind(self, f"{group}/{version}", kind, plural or f"{kind.lower()}s")
        if self._serves(custom):
            return custom
        name = f"{custom.plural}.{group}"
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        installed = self.find(path)
        earlier = installed["spec"]["versions"] if installed else []
        added = {"name": version, "served": True, "storage": not earlier, "schema": schema}
        spec = {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "plural": custom.plural},
            "versions": [*earlier, added],
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        self.apply(path, {**header, "metadata": {"name": name}, "spec": spec})
        eventually(lambda: self._serves(custom), what=f"{kind} to be served")
        if self.controllers:
            self.restart_controllers()  # Or the collector would take 30 s to notice the kind.
        return custom

    def _serves(self, custom):
        listed = self.find(f"/apis/{custom.api_version}") or {"resources": []}
        return (
            any(resource["name"] == custom.plural for resource in listed["resources"])
            and self.find(custom.path()) is not None
        )
