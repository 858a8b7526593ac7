import pytest

from reconciler.config.load import load_config
from reconciler.engine.fleet import target_of
from reconciler.model.errors import ConfigError

CANARY = "hunter2"


@pytest.fixture
def load(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "c.yaml").settings

    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: '$ !'", "name: must be at most 63"),
        ("prune: {keys: $}", "prune.keys: must be 'owned' or 'unknown'"),
        ("prune: {secret: $}", "prune.secret: is not a setting; did you mean secrets?"),
        ("prune: {max_deletions: $}", "prune.max_deletions: must be a whole number"),
        ("prune: {secrets: delete}", "prune.secrets: `delete` needs an owner id"),
        ("clusters: [{name: a, prune: {secrets: delete}}]", "`delete` needs an owner id"),
        ("source: {url: 'https://$@example.com/a'}", "source.url: must not contain credentials"),
        ("source: {url: 'ext::$'}", "source.url: must be an https or ssh URL"),
        ("source: {auth: {token: $}}", "source.auth.token: is not a setting; did you mean token_f"),
        ("source: {auth: {token:$}}", "source.auth.token:...: is not a setting"),
        ("source: {interval: $}", "source.interval: must be a duration"),
        (f"source: {{interval: {'9' * 400}}}", "source.interval: must be a duration"),
        ("source: {ref: '--$'}", "source.ref: must be"),
        ("source:\n  verify:\n", "source.verify: is blank"),
        ("keys: {age_files: $}", "keys.age_files: must be a list"),
        ('keys: {age_files: ["$\\0"]}', "keys.age_files[0]: must be a path"),
        ("layers: []", "layers: is empty"),
        ("layers: [$]", "layers[0]: must be a mapping, such as {path: ...}"),
        ("discovery: [$]", "discovery[0]: must be a mapping, such as {kind: ..., from: ...}"),
        ("layers: [{path: ../$}]", "layers[0].path: must be a relative path"),
        ("layers: [{path: '{$}'}]", "layers[0].path: may use only {cluster}"),
        ("layers: [{path: a, clusters: '$ ='' '}]", "layers[0].clusters: is not a label selector"),
        ("layers:\n- path: a\n  clusters:\n", "layers[0].clusters: is blank"),
        ("clusters:\n", "clusters: is blank"),
        ("clusters: [{}]", "clusters[0].name: is required"),
        ("clusters: [{name: a, context: ''}]", "clusters[0].context: is blank"),
        ("clusters: [{name: a}, {name: a}]", "the name a is used twice"),
        ("clusters: [{name: a, labels: {name: $}}]", "clusters[0].labels: must not set `name`"),
        ("clusters: [{name: a, in_cluster: true, context: $}]", "clusters[0]: takes either"),
        ("discovery: [{kind: argocd, from: a}]", "discovery[0].from: a is not under `clusters`"),
        ("discovery: [{kind: argocd, form: a}]", "discovery[0].form: is not a setting; did you"),
        ("server: {listen: $}", "server.listen: must be HOST:PORT"),
        ("copy_sources: [$]", "copy_sources: must each be CLUSTER/NAMESPACE/NAME"),
        ("# $", "is empty"),
        ("source:\n  url:\n", "source.url: is blank"),
        ("$", "must be one YAML mapping"),
        ("name: a\n---\nname: $", "must be one YAML mapping"),
        ("name: a\nname: $", "line 2: a key appears twice"),
        ("name: '$", "line 1: not valid YAML"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_names_the_field_and_quotes_no_input(load, text, message):
    with pytest.raises(ConfigError) as caught:
        load(text.replace("$", CANARY))
    assert message in str(caught.value)
    assert CANARY not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_as_a_clean_one(load, encoding):
    assert load("---\r\nname: a\r\nprune:\r\n  # keys: x\r\n---\r\n", encoding) == load("name: a")


def test_paths_start_at_the_files_folder(load, tmp_path, home):
    settings = load("source: {url: repo}\nkeys: {age_files: [a, ~/b]}")
    assert settings.source.url == str(tmp_path / "repo")
    assert settings.keys.age_files == (tmp_path / "a", home / "b")


def test_a_cluster_overrides_only_the_prune_fields_that_it_sets(load):
    settings = load("prune: {keys: unknown}\nclusters: [{name: a, prune: {max_deletions: 0}}]")
    prune = settings.prune_for(settings.clusters[0].prune)
    assert (prune.keys, prune.max_deletions) == ("unknown", 0)


def test_a_discovery_overrides_them_for_its_clusters(load):
    entry = "{kind: argocd, from: a, prune: {secrets: orphan}}"
    rest = "name: x\nprune: {secrets: delete, keys: unknown}\nclusters: [{name: a}]"
    settings = load(f"{rest}\ndiscovery: [{entry}]")
    target = target_of(settings, settings.discovery[0], "found")
    assert (target.delete_secrets, target.prune_unknown_keys) == (False, True)


@pytest.mark.parametrize(("text", "seconds"), [("1h30m", 5400), ("500ms", 0.5), ("2", 2)])
def test_durations_read_as_seconds(load, text, seconds):
    assert load(f"request_timeout: {text}").request_timeout == seconds
