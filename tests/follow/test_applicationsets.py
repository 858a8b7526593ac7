"""ApplicationSets give the Applications that Argo CD's source and manual describe."""

import pytest
import yaml

from reconciler.definitions.files import Files
from reconciler.definitions.follow.applicationsets import ArgoCluster, expand
from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import Entry, Snapshot

REPO = "https://git.example.com/deploy"
TREE = {
    "apps/Mail_1/a.yaml": "",
    "apps/books/deep/a.yaml": "",
    "apps/old/a.yaml": "",
    "apps/.hidden/a.yaml": "",
    "apps/README": "",
    "envs/prod/config.json": '{"env": {"name": "prod", "size": 3}, "on": true}',
    "envs/test/eu/config.json": '[{"env": {"name": "t1"}}, {"env": {"name": "t2"}}]',
}
CLUSTERS = [
    ArgoCluster("in-cluster", "https://kubernetes.default.svc", {"env": "prod"}),
    ArgoCluster("EU_1", "https://eu.example.com", {"env": "prod"}),
    ArgoCluster("lab", None, {"env": "test", "gpu": "yes"}),
]
ONE = {"list": {"elements": [{"a": "x"}]}}


def git(**fields):
    return {"git": {"repoURL": REPO, **fields}}


def listed(*elements):
    return {"list": {"elements": list(elements)}}


def expansion(generator, name="app", template=None, **spec):
    entries = {path: Entry(path) for path in TREE} | {"vendor": Entry("", "is a submodule", True)}
    snapshot = Snapshot(None, entries, lambda paths: [TREE[it].encode() for it in paths])
    spec |= {"generators": [generator], "template": {"metadata": {"name": name}, "spec": template}}
    body = {"metadata": {"name": "set", "namespace": "argocd"}, "spec": spec}
    return expand(body, Files(snapshot, None, {}, keys_optional=True), REPO.__eq__, CLUSTERS)


def names(generator, name, **spec):
    return [it["metadata"]["name"] for it in expansion(generator, name, **spec).applications]


def test_a_list_gives_whole_applications_and_leaves_unknown_tags():
    template = {"source": {"path": "{{ a }}/{{values.b}}/{{other}}"}}
    assert expansion(listed({"a": "x", "values": {"b": "y"}}), "{{a}}", template).applications == [
        {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": "x", "namespace": "argocd"},
            "spec": {"source": {"path": "x/y/{{other}}"}},
        }
    ]


def test_directories_match_one_level_and_exclusion_wins():
    rules = [{"path": "apps/old", "exclude": True}, {"path": "apps/*"}]
    wanted = ["apps/Mail_1 mail-1 apps", "apps/books books apps"]
    assert (
        names(git(directories=rules), "{{path}} {{path.basenameNormalized}} {{path[0]}}") == wanted
    )
    prefixed = git(directories=rules, pathParamPrefix="p", values={"v": "{{.p.path.path}}"})
    name = "{{.values.v}} {{.p.path.basenameNormalized}} {{index .p.path.segments 0}}"
    assert names(prefixed, name, goTemplate=True) == wanted


def test_a_star_for_files_crosses_folders_and_the_files_are_reached():
    generator = git(files=[{"path": "envs/*/config.json"}])
    assert names(generator, "{{env.name}} {{path}}") == [
        "prod envs/prod",
        "t1 envs/test/eu",
        "t2 envs/test/eu",
    ]
    assert expansion(generator, "{{env.name}}").reached == {it for it in TREE if "config" in it}
    generator["git"]["files"].append({"path": "envs/test", "exclude": True})
    name = "{{.env.size}} {{.on}} {{.path.filename}}"
    assert names(generator, name, goTemplate=True) == ["3 true config.json"]


@pytest.mark.parametrize(
    ("selector", "wanted"),
    [
        ({}, ["in-cluster", "eu-1", "lab"]),
        ({"matchLabels": {"env": "prod"}}, ["eu-1"]),
        ({"matchLabels": {"argocd.argoproj.io/secret-type": "cluster"}}, ["eu-1", "lab"]),
        ({"matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]}, ["eu-1"]),
        ({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": ["prod"]}]}, ["lab"]),
    ],
)
def test_any_selector_leaves_out_the_cluster_without_a_secret(selector, wanted):
    assert names({"clusters": {"selector": selector}}, "{{nameNormalized}}") == wanted


def test_the_second_generator_of_a_matrix_uses_the_firsts_parameters():
    clusters = {
        "selector": {"matchLabels": {"env": "{{.env}}"}},
        "values": {"first": "{{.env}}", "own": "{{.metadata.labels.env}}"},
    }
    matrix = {"generators": [listed({"env": "prod"}, {"env": "test"}), {"clusters": clusters}]}
    name = "{{.values.first}} {{.values.own}} {{.server}}"
    assert names({"matrix": matrix}, name, goTemplate=True) == [
        "prod prod https://eu.example.com",
        "test test cluster://lab",
    ]


def test_merge_overrides_and_a_post_selector_filters():
    children = [{"clusters": {"values": {"v": "a"}}}, listed({"name": "lab", "values.v": "b"})]
    merge = {"merge": {"mergeKeys": ["name"], "generators": children}}
    assert names(merge, "{{name}}={{values.v}}") == ["in-cluster=a", "EU_1=a", "lab=b"]
    assert names(merge | {"selector": {"matchLabels": {"values.v": "b"}}}, "{{name}}") == ["lab"]


def test_a_generators_template_and_then_the_patch_win():
    override = {"metadata": {}, "spec": {"project": "", "source": {"path": "own"}}}
    generator = {"list": {"elements": [{"ns": ["a", "b"]}], "template": override}}
    template = {"project": "p", "source": {"path": "base", "directory": {"recurse": True}}}
    patch = """
        spec:
          source:
            directory: null
            helm: {releaseName: {{ randAlpha 5 }} }
          {{- if .ns }}
          destination: {namespace: {{ join "-" .ns }} }
          {{- end }}
    """
    (made,) = expansion(generator, "x", template, goTemplate=True, templatePatch=patch).applications
    assert made["spec"] == {
        "project": "p",
        "source": {"path": "own", "helm": {}},
        "destination": {"namespace": "a-b"},
    }


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('a {{- /* "}} */ -}} b {{ "}}" }}{{ `\\n` }}', "ab }}\\n"),
        ("{{.absent}} {{.absent.deeper}}", "<no value> <no value>"),
        ('{{.absent | default "d" | upper}} {{ default "d" .s }}', "D My_App"),
        ('{{if eq .s "a" "b"}}1{{else if and .l (not .absent)}}2{{else}}3{{end}}', "2"),
        ("{{range $k, $v := .m}}{{$k}}={{$v}}{{$.n}},{{end}}", "a=12,b=22,"),
        ("{{range .absent}}x{{else}}none{{end}} {{with .m}}{{.a}}{{end}}", "none 1"),
        ('{{$x := "a"}}{{range .l}}{{$x = printf "%s-%s" $x .}}{{end}}{{$x}}', "a-p-q"),
        ('{{$x := "a"}}{{if true}}{{$x := "b"}}{{end}}{{$x}}', "a"),
        ('{{(split "_" .s)._1}} {{splitList "_" .s | first}} {{len .l}}', "App My 2"),
        ('{{normalize .s}} {{.s | replace "_" "." | trimPrefix "M" | trunc 3}}', "my-app y.A"),
        ('{{dig "m" "c" "d" .}} {{hasKey .m "a"}} {{index .m "b"}}', "d true 2"),
        ('{{ternary "y" "n" (hasPrefix "My" .s)}} {{or .absent (quote .n)}}', 'y "2"'),
        ('{{toJson .m}} {{base "a/b/"}} {{dir "a/b/c"}}', '{"a":1,"b":2} b a/b'),
    ],
)
def test_go_templates(text, wanted):
    element = {"s": "My_App", "l": ["p", "q"], "m": {"b": 2, "a": 1}, "n": 2}
    assert names(listed(element), text, goTemplate=True) == [wanted]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{ randAlpha 5 }}", "function randAlpha is not supported"),
        ("{{ .absent }}", "no parameter .absent"),
        ('{{ template "x" }}', "syntax"),
        ("{{ if .a }}", "syntax"),
        ("{{ .a ", "syntax"),
        ("{{ $nobody }}", "syntax"),
        ("{{ upper 1 }}", "arguments of upper"),
        ("{{" + "(" * 5000 + "}}", "nested"),
        ("{{$x := .a}}" + "{{$x = print $x $x}}" * 21, "1 MiB"),
    ],
    ids=lambda it: it[:20],
)
def test_what_is_unsupported_fails_only_where_it_can_affect_secrets(text, cause):
    spec = {"goTemplate": True, "goTemplateOptions": ["missingkey=error"]}
    with pytest.raises(Unreadable, match=rf"^spec\.template\.spec\.source\.path: .*{cause}"):
        expansion(ONE, "x", {"source": {"path": text}}, **spec)
    template = {"sources": [{"path": "p", "helm": {"values": text}}], "syncPolicy": {"x": [text]}}
    (made,) = expansion(ONE, "x", template, **spec).applications
    assert made["spec"]["sources"] == [{"path": "p", "helm": {}}]


MANY = listed(*({"a": str(i)} for i in range(100)))
OTHERS = listed(*({"b": str(i)} for i in range(100)))


@pytest.mark.parametrize(
    ("generator", "name", "message"),
    [
        ({"pullRequest": {}}, "x", r"generators\[0\].pullRequest: this generator is not supported"),
        (git(repoURL="https://git.example.com/other"), "x", "git.repoURL: is another repo"),
        (git(directories=[{"path": "*/*"}]), "x", "may match below vendor"),
        (git(files=[{"path": "*.json"}]), "x", "may match below vendor"),
        ({"list": {"elements": "x"}}, "x", "list.elements: must be a list"),
        ({"matrix": {"generators": [MANY, OTHERS]}}, "{{a}}-{{b}}", "more than 5000"),
        ({"matrix": {"generators": [ONE, MANY]}}, "{{a}}", "both generators set"),
        (MANY, "same", "the same for two"),
        ({"clusters": {}}, "{{metadata.annotations.a.io/b}}", "annotations"),
    ],
)
def test_nothing_is_guessed(generator, name, message):
    with pytest.raises(Unreadable, match=message):
        expansion(generator, name)


def test_an_unsupported_function_in_a_patch_names_the_field_that_it_would_set():
    patch = yaml.safe_dump({"spec": {"destination": {"namespace": "a-{{ uuidv4 }}"}}})
    with pytest.raises(Unreadable, match=r"destination.namespace: in spec.templatePatch, .*uuidv4"):
        expansion(ONE, goTemplate=True, templatePatch=patch)


def test_loops_within_loops_are_stopped():
    with pytest.raises(Unreadable, match="steps"):
        names(listed({"l": [1] * 100}), "{{range $.l}}" * 5 + "{{end}}" * 5, goTemplate=True)
