"""Real admission control for one namespace. Made by `cluster.deny(…)` and `cluster.webhook(…)`.

The server takes up a new rule a little after it is stored. So each rule also refuses one
ConfigMap, the probe, and a dry run of that tells whether the rule is in force.
"""

import base64
import copy
import json
import threading
from contextlib import closing, contextmanager

from sandbox.client import ApiError, decode, unique
from sandbox.https import HttpsServer
from sandbox.process import eventually

_API = "/apis/admissionregistration.k8s.io/v1"


def _selector(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def _rules(operations):
    """For Secrets and for the probe."""
    operations = operations.split() if isinstance(operations, str) else list(operations)
    core = {"apiGroups": [""], "apiVersions": ["v1"]}
    return (
        {**core, "resources": ["secrets"], "operations": operations},
        {**core, "resources": ["configmaps"], "operations": ["CREATE"]},
    )


@contextmanager
def _in_force(cluster, namespace, name, objects):
    def probe_is_refused():
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        try:
            cluster.create(path, {"metadata": {"name": name}}, dryRun="All")
        except ApiError as error:
            if name not in error.message:
                raise
            return True
        return False

    for resource, body in objects.items():
        cluster.create(f"{_API}/{resource}", {"metadata": {"name": name}, **body})
    try:
        eventually(probe_is_refused, what="the admission rule to come into force")
        yield
    finally:
        for resource in reversed(objects):
            cluster.delete(f"{_API}/{resource}/{name}")
        eventually(lambda: not probe_is_refused(), what="the admission rule to be lifted")


def denying_policy(cluster, namespace, operations, expression, message, names):
    name = unique("policy")
    secrets, probe = _rules(operations)
    policy = {
        "matchConstraints": {
            "namespaceSelector": _selector(namespace),
            "resourceRules": [
                {**secrets, "resourceNames": [names] if isinstance(names, str) else list(names)},
                {**probe, "resourceNames": [name]},
            ],
        },
        "validations": [
            {"expression": f"request.name != '{name}' && ({expression})", "message": message}
        ],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    objects = {
        "validatingadmissionpolicies": {"spec": policy},
        "validatingadmissionpolicybindings": {"spec": binding},
    }
    return _in_force(cluster, namespace, name, objects)


class Webhook:
    """Allows everything until told otherwise, which takes effect at once.

    `reviews` holds the AdmissionRequests that it got, with their `name`, `operation` and `dryRun`.
    """

    def __init__(self, cluster):
        self.reviews = []
        self.hanging = []  # The AdmissionRequests that `hang` has not answered.
        self._released = threading.Event()
        self._change = None
        self._cluster, self._name = cluster, unique("webhook")
        self._https = HttpsServer(cluster.authority.issue(), self._serve)
        self.allow()

    def judge(self, objection):
        """`objection(request)` gives the message to deny an AdmissionRequest with, or None."""
        self._objection = objection
        self._https.start()

    def allow(self):
        self.judge(lambda request: None)

    def deny(self, message="denied by webhook", names=None):
        """Denies the requests for the Secrets of these names, or for all."""
        self.judge(lambda request: message if names is None or request["name"] in names else None)

    def echo(self):
        """Denies with a message that quotes the Secret, old and new, in base64 and in clear."""

        def quote(request):
            secrets = list(filter(None, [request.get("object"), request.get("oldObject")]))
            values = [f"{k}={v}" for secret in secrets for k, v in decode(secret).items()]
            return f"refusing {' '.join(values)} in {json.dumps(secrets)}"

        self.judge(quote)

    def mutate(self, change):
        """`change(secret)` edits the object in place. Register it with `mutating=True`."""
        self._change = change

    def hang(self, matches=lambda request: True):
        """Does not answer the requests that match, until `release`."""
        self._released = released = threading.Event()

        def wait(request):
            if matches(request) and not released.is_set():
                self.hanging.append(request)
                released.wait(120)

        self.judge(wait)

    def release(self):
        self._released.set()
        self.hanging = []

    def down(self):
        """Refuses connections, so that the API server fails the requests with 500."""
        self._https.stop()

    @contextmanager
    def registered(self, namespace, operations, mutating=False, timeout=10):
        ours = f"request.resource.resource == 'secrets' || request.name == '{self._name}'"
        authority = self._cluster.endpoint["certificate-authority-data"]
        webhook = {
            "name": f"{self._name}.example.com",
            "clientConfig": {"url": self._https.url, "caBundle": authority},
            "namespaceSelector": _selector(namespace),
            "rules": _rules(operations),
            "matchConditions": [{"name": "secrets-and-probe", "expression": ours}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": timeout,
        }
        kind = "mutating" if mutating else "validating"
        objects = {f"{kind}webhookconfigurations": {"webhooks": [webhook]}}
        with closing(self._https), _in_force(self._cluster, namespace, self._name, objects):
            try:
                yield self
            finally:
                self.release()

    def _serve(self, exchange):
        review = json.loads(exchange.body)
        request = review.pop("request")
        if request.get("name") == self._name:
            message = "the probe"
        else:
            self.reviews.append(request)
            message = self._objection(request)
        review["response"] = {"uid": request["uid"], "allowed": message is None}
        if message is not None:
            review["response"]["status"] = {"code": 403, "message": message}
        elif (change := self._change) and request.get("object"):
            change(secret := copy.deepcopy(request["object"]))
            edits = [{"op": "add", "path": f"/{key}", "value": it} for key, it in secret.items()]
            patch = base64.b64encode(json.dumps(edits).encode()).decode()
            review["response"] |= {"patchType": "JSONPatch", "patch": patch}
        exchange.answer(200, [("Content-Type", "application/json")], json.dumps(review).encode())
