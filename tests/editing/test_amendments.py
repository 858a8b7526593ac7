"""An amendment applies to the value that its author saw, or else holds."""

import shutil
from pathlib import Path

import pytest
import yaml
from pyrage import x25519

from reconciler.config.load import load_config
from reconciler.definitions.catalog import CatalogLoader
from reconciler.model.target import Target
from reconciler.source.worktree import read_worktree
from sandbox.process import Port, eventually
from tests.editing import layouts
from tests.editing.conftest import User, amendments, contents, with_value_rule
from tests.editing.layouts import VALUES
from tests.follow.repos import flux_object, follow_flux, write
from tests.sops.oracle import pgp_key

FROZEN = Path(__file__).parent / "format-1"


@pytest.fixture
def amendment(repo, guest):
    layouts.plain(repo)
    return guest.set("db", "password", "amended")["amendment"]


def problem(user):
    result = user.run("check", "--output", "json")
    assert result.exit_code == 1, result
    return "\n".join(it["message"] for it in result.report["problems"])


def test_format_1_is_read(repo, owner):
    for file in FROZEN.glob("db.yaml*"):
        shutil.copy(file, repo.repo)
    shutil.copy(FROZEN / "throwaway-key.txt", repo.age_key)
    assert [owner.get("db", key) for key in ("password", "note")] == ["amended", "two\nlines"]
    assert "has no key user" in owner.refused("get", "db", "user")


def test_sops_reads_and_edits_an_amendment(amendment, owner):
    assert "amended" in owner.sops("decrypt", amendment)
    owner.sops("edit", amendment, SOPS_EDITOR="sed -i s/amended/by-sops/")
    assert owner.get("db", "password") == "by-sops"


def test_they_apply_in_order_and_set_with_a_key_folds_first(repo, amendment, owner, guest):
    for value in ("second", "", "last"):
        guest.set("db", "password", value)
    assert owner.get("db", "password") == "last"
    assert len(owner.set("db", "user", "root")["folded"]) == 4
    assert owner.values("db.yaml") == {"user": "root", "password": "last"}
    assert amendments(repo) == []


def test_a_later_edit_of_the_same_key_holds_the_secret_and_no_other(project, cluster):
    owner, guest = User(project, has_key=True), User(project, has_key=False)
    layouts.plain(project)
    project.write("base/other.yaml", project.secret("other", VALUES))
    path = guest.set("db", "password", "amended")["amendment"]
    project.apply()
    owner.sops("set", "db.yaml", '["stringData"]["password"]', '"later"')
    owner.set("other", "password", "new")
    assert project.apply().actions() == {"db": "held", "other": "update"}
    assert cluster.data(project.namespace, "db")["password"] == "amended"
    assert f"password has changed since the amendment {path}" in problem(guest)
    assert owner.run("fold").exit_code == 1
    project.remove(path)
    project.apply()
    assert cluster.data(project.namespace, "db")["password"] == "later"


@pytest.mark.parametrize(
    "edit", [("unset", '["stringData"]["password"]'), ("set", '["stringData"]["new"]', '"x"')]
)
def test_a_key_that_was_removed_or_added_since_holds(amendment, owner, guest, edit):
    guest.set("db", "new", "amended")
    owner.sops(edit[0], "db.yaml", *edit[1:])
    assert "has changed since" in problem(guest)


def test_other_edits_and_new_keys_of_the_file_leave_it_valid(repo, amendment, owner, guest):
    guest.set("db", "new", "added")
    owner.sops("set", "db.yaml", '["stringData"]["user"]', '"root"')
    stranger = x25519.Identity.generate().to_public()
    for path in ("db.yaml", amendment):
        owner.sops("rotate", "--in-place", "--add-age", stranger, path)
    assert [owner.get("db", it) for it in ("user", "password", "new")] == [
        "root",
        "amended",
        "added",
    ]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: text.replace("format = 1", "format = 2"),
        lambda text: text.replace("key = password", "key = user"),
        lambda text: text.replace("app/db", "app/other"),
        lambda text: text.replace("value = ENC[", "value = "),
    ],
)
def test_a_damaged_amendment_holds(repo, amendment, owner, guest, spoil):
    repo.write_plain(amendment, spoil(repo.read(amendment)))
    assert amendment in owner.refused("get", "db", "user")
    assert amendment in problem(guest)


def test_an_amendment_saved_on_windows_is_read(repo, amendment, owner):
    repo.write_plain(amendment, "\ufeff" + repo.read(amendment).replace("\n", "\r\n"))
    assert owner.get("db", "password") == "amended"


def test_an_amendment_that_our_key_does_not_open_holds(repo, amendment, owner):
    stranger = x25519.Identity.generate().to_public()
    owner.sops("rotate", "-i", "--add-age", stranger, "--rm-age", repo.recipient, amendment)
    assert f"its amendment {amendment}: no available key" in owner.refused("get", "db", "user")


def test_a_renamed_file_holds_until_its_amendment_follows(repo, amendment, owner, guest):
    (repo.repo / "db.yaml").rename(repo.repo / "new name.yaml")
    message = owner.refused("get", "db", "password")
    assert "under another name" in message
    assert guest.tool("sh", "-c", message.split("`")[1]).returncode == 0
    assert owner.get("db", "password") == "amended"


def test_it_does_not_outlive_its_file(repo, owner, guest):
    layouts.plain(repo)
    guest.set("db", "new", "added")
    repo.remove("db.yaml")
    assert "does not define app/db" in owner.refused("get", "db", "new")
    assert "which is missing" in problem(guest)
    layouts.plain(repo)
    assert "an earlier file of this name" in owner.refused("get", "db", "new")


def test_a_file_that_was_encrypted_again_under_a_new_name_is_held(project, cluster):
    layouts.plain(project)
    amendment = User(project, has_key=False).set("db", "password", "amended")["amendment"]
    project.apply()
    project.remove("db.yaml")
    for name in ("db", "other"):
        project.write(f"{name}.sops.yaml", project.secret(name, VALUES))
    result = project.apply()
    assert result.actions() == {"db": "held", "other": "create"}
    assert f"{amendment} changes its Secret" in result.change("db")["reason"]
    assert result.report["warnings"][0]["file"] == amendment
    assert cluster.data(project.namespace, "db")["password"] == "amended"
    project.remove(amendment)
    assert project.apply().exit_code == 0


@pytest.mark.parametrize("old_file_stays", [False, True])
def test_a_secret_that_moves_away_from_its_amendment_keeps_the_value(project, old_file_stays):
    def password():
        return project.cluster.data(project.namespace, "db")["password"]

    with_value_rule(project)
    project.write("both.yaml", project.secret("db", VALUES), project.secret("other", VALUES))
    amendment = User(project, has_key=False).set("db", "password", "amended")["amendment"]
    project.apply()
    project.write(
        "both.yaml" if old_file_stays else "team/other.yaml", project.secret("other", VALUES)
    )
    if not old_file_stays:
        project.remove("both.yaml")
    project.write("team/db.yaml", project.secret("db", VALUES))
    assert amendment in project.apply().change("db")["remedy"]
    assert password() == "amended"
    User(project, has_key=True).set("db", "password", "amended")
    project.remove(amendment)
    assert (project.apply().exit_code, password()) == (0, "amended")


@pytest.mark.parametrize("patterns", [["*.ini"], ["*", "!*.yaml"]])
def test_it_is_ignored_only_with_its_file(repo, amendment, owner, patterns):
    repo.configure(source={"ignore": patterns})
    assert owner.get("db", "password") == "amended"
    repo.configure(source={"ignore": ["db.yaml"]})
    assert amendment not in owner.run("check").output


def test_it_applies_through_a_link(repo, owner, guest):
    repo.write("shared/db.yaml", repo.secret("db", VALUES))
    (repo.repo / "prod").mkdir()
    (repo.repo / "prod/db.yaml").symlink_to("../shared/db.yaml")
    repo.configure(layers=[{"path": "prod"}])
    assert guest.set("db", "password", "amended")["amendment"].startswith("shared/")
    assert owner.get("db", "password") == "amended"
    owner.set("db", "user", "root")
    assert owner.values("shared/db.yaml") == {"user": "root", "password": "amended"}
    assert (repo.repo / "prod/db.yaml").is_symlink()


def test_a_fold_that_stopped_half_way_is_finished_by_the_next(repo, amendment, owner, guest):
    guest.set("db", "password", "second")
    guest.unset("db", "user")
    before = contents(repo)
    owner.run("fold")
    for path in reversed([it for it in sorted(before) if it.endswith(".ini")]):
        repo.write_plain(path, before[path])
        assert owner.get("db", "password") == "second"
    assert owner.run("fold").exit_code == 0
    assert (owner.values("db.yaml"), amendments(repo)) == ({"password": "second"}, [])


def test_a_fold_does_not_reuse_the_nonce_of_an_amendment(repo, amendment, owner):
    nonce = repo.read(amendment).partition("iv:")[2].partition(",")[0]
    owner.run("fold")
    assert nonce not in repo.read("db.yaml")


def test_after_a_fold_the_diff_claims_no_change(repo, amendment, owner, guest):
    repo.commit()
    owner.run("fold")
    keys = guest.run("diff", "--base", "HEAD", "--output", "json").change("db")["keys"]
    assert {name: it for name, it in keys.items() if it} == {"possibly_changed": ["password"]}


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_every_cache_notices_one_come_and_go(repo, guest, layout):
    layout(repo)
    settings = load_config(repo.config).settings
    loader = CatalogLoader(settings)

    def password():
        catalog = loader.catalog(read_worktree(repo.repo, settings.source))
        (layer,) = catalog.layers_for(Target("one"))
        return layer.contents.by_name["db"][0].data["password"].reveal()

    assert password() == b"old"
    path = guest.set("db", "password", "new")["amendment"]
    assert password() == b"new"
    repo.remove(path)
    assert password() == b"old"


def test_flux_does_not_pick_it_up_and_set_says_so(repo, guest, tmp_path):
    layouts.flux(repo)
    write(repo, "../object.yaml", flux_object("db"))
    build = ("flux", "build", "kustomization", "db", "--dry-run", "--path", "apps/db")
    build += ("--kustomization-file", "../object.yaml", "--kubeconfig", "/dev/null")
    before = guest.tool(*build)
    assert "do not read amendments" in guest.set("db", "password", "new")["warnings"][0]
    after = guest.tool(*build)
    assert (after.returncode, after.stdout) == (0, before.stdout)
    assert [it["kind"] for it in yaml.safe_load_all(after.stdout) if it] == ["Secret"]


def test_an_amended_variable_reaches_the_secrets_that_use_it(repo, owner, guest):
    repo.write("cluster/vars.yaml", repo.secret("vars", {"PW": "old"}, namespace="flux-system"))
    write(repo, "apps/db/db.yaml", repo.secret("db", {"password": "${PW}"}))
    sources = [{"kind": "Secret", "name": "vars"}]
    follow_flux(repo, flux_object("db", postBuild={"substituteFrom": sources}))
    report = guest.set("flux-system/vars", "PW", "new")
    assert "also as a variable" in report["warnings"][0]
    assert owner.get("db", "password") == "new"


def test_explain_names_the_amendment_of_each_key(repo, amendment, owner):
    repo.commit()
    assert (
        f"password from db.yaml (layer .), amended by {amendment}"
        in owner.run("explain", "app/db").stdout
    )
    keys = owner.run("explain", "app/db", "--output", "json").cluster()["keys"]
    assert {it["key"]: it.get("amendment") for it in keys} == {"password": amendment, "user": None}


def test_no_key_service_is_contacted_that_only_the_file_names(repo, guest):
    layouts.plain(repo)
    entry = "{vault_address: 'http://127.0.0.1:1', engine_path: t, key_name: k, enc: x}"
    repo.write_plain("db.yaml", repo.read("db.yaml") + f"    hc_vault: [{entry}]\n")
    assert "not listed under keys.external" in guest.refused("set", "db", "password")


def test_it_is_written_for_pgp_vault_and_key_groups(repo, owner, guest, vault, home):
    fingerprint = pgp_key(home / "pgp")
    for user in (owner, guest):
        user.env["GNUPGHOME"] = str(home / "pgp")
    groups = [{"pgp": [fingerprint]}, {"hc_vault": [f"{vault}/v1/transit/keys/main"]}]
    rule = {"encrypted_regex": "^stringData$", "key_groups": groups}
    repo.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": [rule]}))
    try:
        guest.set("db", "user", "admin")  # The config does not allow decrypting with Vault.
        path = guest.set("db", "password", "amended")["amendment"]
        assert "amended" in owner.sops("decrypt", path)
        config = {**repo.settings, "keys": {"external": {"hc_vault": [vault]}}}
        repo.config.write_text(yaml.safe_dump(config))
        assert repo.run("fold", env=owner.env).exit_code == 0
        assert owner.values("app/db.yaml") == {"user": "admin", "password": "amended"}
    finally:
        owner.tool("gpgconf", "--kill", "all")


def test_a_running_daemon_applies_it(project, cluster):
    def has(password):
        live = cluster.secret(project.namespace, "db")
        return live and cluster.data(project.namespace, "db")["password"] == password

    layouts.plain(project)
    project.commit()
    with Port() as port:
        project.configure(source={"interval": "1s"}, server={"listen": port.address})
        project.spawn("--apply")
        eventually(lambda: has("old"))
        User(project, has_key=False).set("db", "password", "amended")
        project.commit()
        eventually(lambda: has("amended"))
