"""Seeded trees of Flux Kustomization objects, all of which Flux accepts."""

import base64
import random
from dataclasses import dataclass, field

from tests.follow.flux_cli import GROUP
from tests.follow.repos import flux_object
from tests.kustomize.trees import dump, encrypt, json_patch, manifest, operation, secret

NAMESPACES = ["one", "two", "flux-system"]
# Few, so that one run of sops serves many files.
ENCRYPTED_VALUES = [
    {"stringData": {"password": "p&ss<w>rd é", "lines": "two\nlines\n"}},
    {"stringData": {"password": "pa$$word", "shell": "$HOME $${KEPT}"}},
    {"stringData": {"url": "https://${HOST:=nowhere}/${TIER:-none}"}},
    {"data": {"hidden": base64.b64encode(b"${HOST}").decode()}},
]
ENCRYPTED_VARIABLES = [{"HOST": "vault", "WORD": "pear"}, {"WORD": "pl\num", "TIER": "gold"}]
ENVS = ["A=1\nB=${HOST}\n", "C=pa$$word\n"]
FORMS = ["${%s}", "x-${%s}", "${%s^^}", "${%s:1:2}x", "${%s/a/o}", "${UNSET:=${%s}}", "$${%s}"]


@dataclass
class Build:
    """One object's build, as far as it is known while its files are made up."""

    spec: dict
    variables: set = field(default_factory=set)
    namespace: str | None = None  # The one that every resource is moved to.
    prefix: str = ""
    suffix: str = ""
    resources: list = field(default_factory=list)
    secrets: list = field(default_factory=list)
    children: list = field(default_factory=list)


class RandomFluxTree:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.files = {}
        self.count = 0
        self.top = self.fill(Build({}), depth=2, least=1)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(sorted(choices) if isinstance(choices, set) else choices)

    def some(self, most, least=0):
        return range(self.random.randint(least, most))

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def maybe(self, probability, **makers):
        return {name: make() for name, make in makers.items() if self.chance(probability)}

    def word(self, build, forms=FORMS[:2]):
        if build.variables and self.chance(0.6):
            return self.pick(forms) % self.pick(build.variables)
        return self.pick(["alpha", "beta"])

    def marks(self, build):
        keys = ["app", "tier", "x.io/y"]
        return {self.pick(keys): self.word(build) for _ in self.some(2, least=1)}

    def fill(self, build, depth, least=0):
        """Writes the folder that an object builds, and completes the object's spec."""
        folder, spec = self.fresh("dir"), build.spec
        own = {}
        if is_listed := self.chance(0.65):
            own = self.maybe(
                0.3,
                namespace=lambda: self.pick(NAMESPACES),
                namePrefix=lambda: "own-",
                nameSuffix=lambda: "-own",
                labels=lambda: [{"pairs": {"listed": "yes-indeed"}}],
            )
        build.namespace = spec.get("targetNamespace", own.get("namespace"))
        build.prefix = spec.get("namePrefix", own.get("namePrefix", ""))
        build.suffix = spec.get("nameSuffix", own.get("nameSuffix", ""))
        build.resources += [self.secret(build) for _ in self.some(2, least=1)]
        for _ in self.some(2 if depth else 0, least):
            self.child(build, depth - 1)
        paths = [self.place(folder, each) for each in build.resources]
        if is_listed:
            own["secretGenerator"] = [self.generator(folder, build) for _ in self.some(1)]
            own |= self.maybe(0.3, patches=lambda: [self.patch(build)])
            self.files[f"{folder}/"] = {"resources": paths, **own}
            self.files[f"{folder}/unlisted.yaml"] = secret(self.fresh("unlisted"), "one")
        else:
            self.ignored(folder)
        if not least:  # The top folder has no object in the repo.
            spec |= self.maybe(0.35, components=lambda: [f"../{self.component(build)}"])
            spec["patches"] = [self.patch(build) for _ in self.some(2)]
        return folder

    def place(self, folder, content):
        name = self.fresh("file") + self.pick([".yaml", ".yml"])
        if self.chance(0.6):
            self.files[f"{folder}/{name}"] = content
            return name
        inner = self.fresh("inner")
        self.files[f"{folder}/{inner}/{name}"] = content
        if self.chance(0.5):
            return f"{inner}/{name}"
        self.files[f"{folder}/{inner}/"] = {"resources": [name], "commonAnnotations": {"in": "ner"}}
        self.files[f"{folder}/{inner}/unlisted.yaml"] = secret(self.fresh("unlisted"), "one")
        return inner

    def ignored(self, folder):
        """Secrets that a generated kustomization must pass over, and one that it must not."""
        self.files[f"{folder}/data.json"] = '{"kind": "Secret"}'
        for name in ("by-hand.yaml", "by-flux.yaml", "old/any.yaml"):
            self.files[f"{folder}/{name}"] = secret(self.fresh("s"), "two")
        rules = self.pick(["by-*\n!by-flux.yaml\n", "# why\nold/\n", "/by-hand.yaml\n**/any.*\n"])
        if self.chance(0.5):
            self.files[f"{folder}/.sourceignore"] = rules
        else:
            self.files[".sourceignore"] = self.files.get(".sourceignore", "") + f"/{folder}/old\n"

    def home(self, build):
        return self.pick([*NAMESPACES, None] if build.namespace else NAMESPACES)

    def secret(self, build):
        name = self.fresh("s")
        fields = self.maybe(
            0.3,
            labels=lambda: self.marks(build),
            annotations=lambda: self.marks(build),
            type=lambda: "my/type",
        )
        if self.chance(0.2):
            name += f"-{self.word(build)}"
        elif self.chance(0.1):
            fields = {"annotations": {f"{GROUP}/substitute": "disabled"}}
            return secret(name, self.home(build), **fields, **self.pick(ENCRYPTED_VALUES))
        else:
            build.secrets.append(name)
        if self.chance(0.4):
            values = {self.fresh("key"): self.word(build, FORMS) for _ in self.some(3, least=1)}
            return manifest(name, self.home(build), stringData=values, **fields)
        return secret(name, self.home(build), **fields, **self.pick(ENCRYPTED_VALUES))

    def generator(self, folder, build):
        env = self.fresh("values") + ".env"
        self.files[f"{folder}/{env}"] = encrypt(self.pick(ENVS), "dotenv")
        return {"name": self.fresh("s"), "namespace": self.home(build), "envs": [env]} | self.maybe(
            0.3, options=lambda: {"disableNameSuffixHash": True}, literals=lambda: ["k=v"]
        )

    def component(self, build):
        folder = self.fresh("component")
        self.files[f"{folder}/secret.yaml"] = self.secret(build)
        self.files[f"{folder}/"] = {
            "apiVersion": "kustomize.config.k8s.io/v1alpha1",
            "kind": "Component",
            "resources": ["secret.yaml"],
            **self.maybe(0.4, patches=lambda: [self.patch(build)]),
        }
        return folder

    def patch(self, build):
        """The text of a patch is free of variables, which the parent would substitute first."""
        if build.children and self.chance(0.6):
            return self.child_patch(build)
        target = {"kind": "Secret"}
        if build.secrets and self.chance(0.6):
            target["name"] = self.pick(build.secrets)
        if self.chance(0.4):
            return json_patch(target, operation("add", "/type", "patched/type"))
        patch = manifest("any", labels={"patched": self.fresh("p")})
        return {"target": target, "patch": dump(patch)}

    def child_patch(self, build):
        target = {"kind": "Kustomization", "name": self.pick([*build.children, ".*"])}
        spec = self.pick(
            [
                {"commonMetadata": {"labels": {"parent": self.fresh("p")}}},
                {"postBuild": {"substitute": {"HOST": self.fresh("patched")}}},
                {"patches": [json_patch({"kind": "Secret"}, operation("add", "/type", "a/b"))]},
            ]
        )
        patch = flux_object("any", "") | {"spec": spec}
        return {"target": target, "patch": dump(patch)}

    def child(self, parent, depth):
        name, namespace = self.fresh("app"), self.pick(NAMESPACES)
        spec = self.maybe(0.5, targetNamespace=lambda: self.pick(NAMESPACES))
        spec |= self.maybe(0.2, namePrefix=lambda: "p-", nameSuffix=lambda: "-z")
        spec |= self.maybe(
            0.3,
            commonMetadata=lambda: {"labels": self.marks(parent), "annotations": {"by": name}},
        )
        build = Build(spec)
        if self.chance(0.75):
            inline = {self.pick(["HOST", "APP"]): self.word(parent) for _ in self.some(2)}
            sources = [self.source(parent, build, namespace) for _ in self.some(2)]
            if sources and not build.variables:
                # With only absent sources Flux would write the placeholders, which we refuse.
                inline["ZONE"] = "inline"
            build.variables |= set(inline)
            spec["postBuild"] = {"substitute": inline, "substituteFrom": sources}
        path = self.pick(["./%s", "%s", "./%s/"]) % self.fill(build, depth)
        parent.resources.append(flux_object(name, path, namespace, **spec))
        parent.children.append(name)

    def source(self, parent, build, namespace):
        """An entry of substituteFrom, whose object the parent or a sibling delivers."""
        name, kind = self.fresh("variables"), self.pick(["ConfigMap", "Secret"])
        if self.chance(0.15):
            return {"kind": kind, "name": name, "optional": True}
        if kind == "Secret":
            values = self.pick(ENCRYPTED_VARIABLES)
            content = secret(name, namespace, stringData=values)
        else:
            values = {self.pick(["HOST", "WORD", "ZONE"]): self.fresh("map") for _ in range(2)}
            content = manifest(name, namespace, data=values) | {"kind": kind}
        build.variables |= set(values)
        if self.chance(0.7):
            parent.resources.append(content)
            return {"kind": kind, "name": parent.prefix + name + parent.suffix}
        folder = self.fresh("dir")
        self.files[f"{folder}/variables.yaml"] = content
        home = parent.namespace or namespace
        parent.resources.append(flux_object(self.fresh("app"), folder, targetNamespace=home))
        return {"kind": kind, "name": name}
