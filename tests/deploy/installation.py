"""The account and roles of config/ on a real API server, and a daemon that has nothing more."""

import yaml

from sandbox.client import unique
from sandbox.process import eventually
from tests.deploy.manifests import ROOT, config_of, container_of, grants, objects, of_kind
from tests.support.daemon import Daemon, configure_daemon

NAME = "secret-reconciler"
_CONSUMERS = "deployments statefulsets daemonsets cronjobs jobs pods serviceaccounts ingresses"
_CONSUMER_READS = {(verb, it) for verb in ("list", "watch") for it in _CONSUMERS.split()}


class Installation:
    """Tests share servers, so namespaces and cluster-wide names get a suffix. Rules do not change.

    The manifests' namespace `app` becomes the project's.
    """

    def __init__(self, project, variant, *components, removes_keys=False):
        self.project, self.cluster = project, project.cluster
        self.objects = objects(variant, *components)
        # The variants have tests of their own, so a component answers only for what it adds.
        self._to_justify = grants(self.objects)
        if added := self._to_justify - grants(objects(variant)):
            self._to_justify = added
        # Only a removal makes the daemon ask what uses a Secret.
        self._to_justify = _CONSUMER_READS if removes_keys else self._to_justify - _CONSUMER_READS
        self._suffix = unique("")
        self.home = self.cluster.create_namespace(self.namespace(NAME))
        self.user = f"system:serviceaccount:{self.home}:{NAME}"
        for found in of_kind(self.objects, "ServiceAccount", "Secret", "Role", "ClusterRole"):
            self._create(found)
        for binding in of_kind(self.objects, "RoleBinding", "ClusterRoleBinding"):
            self._create(binding)
        for role in of_kind(self.objects, "Role", "ClusterRole"):
            eventually(lambda role=role: self._is_in_force(role), what="the role to apply")
        path = f"/api/v1/namespaces/{self.home}/serviceaccounts/{NAME}/token"
        self.token = self.cluster.create(path, {"spec": {}})["status"]["token"]
        self.kubeconfig = self.cluster.kubeconfig_for({"token": self.token})
        self._mark = self.cluster.audit.mark()

    def namespace(self, name):
        return self.project.namespace if name == "app" else name + self._suffix

    def configure(self, home=None, **fields):
        """The variant's own `clusters` and Leases, with a kubeconfig in place of the Pod."""
        shipped = yaml.safe_load(config_of(self.objects))
        (entry,) = shipped["clusters"]
        entry |= {"in_cluster": False, "kubeconfig": self.kubeconfig, **(home or {})}
        entry["namespaces"] = [self.namespace(it) for it in entry.get("namespaces", ())]
        if leases := shipped.get("high_availability"):
            leases["namespace"] = self.namespace(leases["namespace"])
        configure_daemon(
            self.project,
            **{"clusters": [entry], "high_availability": leases, "prune": shipped["prune"]}
            | fields,
        )

    def start(self, home=None, **fields):
        self.configure(home, **fields)
        return Daemon(self.project, *container_of(self.objects)["args"])

    def assert_exact_fit(self, daemon, denied=()):
        """Stops the daemon. It has used all that it was granted, and was refused only `denied`."""

        def all_is_used():
            unused = self._to_justify - self._used()
            assert not unused, f"granted but not used: {unused}"
            return True

        eventually(all_is_used, what="every granted verb to be used")
        assert daemon.process.stop().exit_code == 0
        refused = {f"{it.verb} {it.resource}" for it in self.requests() if it.status == 403}
        assert refused == set(denied), f"refused: {refused}"
        manual = (ROOT / "docs/reference/deploying.md").read_text()
        assert all(f"`{it}`" in manual for it in denied), "the manual must name each refusal"

    def requests(self):
        return [it for it in self.cluster.audit.since(self._mark) if it.user == self.user]

    def _used(self):
        allowed = [it for it in self.requests() if it.status != 403]
        # An apply that makes an object is logged as a patch, and needs `create` as well.
        created = {("create", it.resource) for it in allowed if it.status == 201}
        return created | {(it.verb, it.resource) for it in allowed}

    def _create(self, found):
        metadata, scope = found["metadata"], ""
        if "namespace" in metadata:
            metadata["namespace"] = self.namespace(metadata["namespace"])
            scope = f"/namespaces/{self.cluster.create_namespace(metadata['namespace'])}"
        else:
            metadata["name"] += self._suffix
        if found["kind"] == "ClusterRoleBinding":
            found["roleRef"]["name"] += self._suffix
        for subject in found.get("subjects", ()):
            subject["namespace"] = self.namespace(subject["namespace"])
        version = found["apiVersion"]
        group = f"/apis/{version}" if "/" in version else f"/api/{version}"
        self.cluster.create(f"{group}{scope}/{found['kind'].lower()}s", found)

    def _is_in_force(self, role):
        rule = role["rules"][0]
        attributes = {
            "namespace": role["metadata"].get("namespace"),
            "name": rule.get("resourceNames", [None])[0],
            **{it: rule[f"{it}s"][0] for it in ("resource", "verb")},
            "group": rule["apiGroups"][0],
        }
        review = {"spec": {"user": self.user, "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.cluster.create(path, review)["status"]["allowed"]
