"""The legacy `oidc` auth-provider, against a stand-in issuer and beside the real kubectl."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from reconciler.cluster.credentials import obtain
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import Kubeconfig
from reconciler.cluster.oidc import log_in
from tests.cluster.clients import kubectl_user, new_account, our_user
from tests.support.identity import OidcIssuer, unsigned_jwt


@pytest.fixture
def issuer(cluster):
    name, issue = new_account(cluster)
    with OidcIssuer(cluster.authority, issue, secret="s3cret") as running:
        running.username = name
        yield running


def test_an_issuer_that_is_not_trusted_is_sent_nothing(cluster, issuer, monkeypatch):
    file = cluster.kubeconfig_for(issuer.user(idp_certificate_authority=None))
    with pytest.raises(Unreachable, match=r"not trusted.*set idp-certificate-authority"):
        our_user(file)
    assert (kubectl_user(file), issuer.paths) == (None, [])

    monkeypatch.setenv("SSL_CERT_FILE", str(issuer.ca_file))
    user = issuer.user(idp_certificate_authority=None)
    assert our_user(cluster.kubeconfig_for(user)) == issuer.username


@pytest.mark.parametrize("secret", ["s3cret", None])
@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
@pytest.mark.parametrize("changes", [{}, {"id_token": None}])
def test_kubectl_stays_logged_in_after_we_renew(cluster, issuer, tmp_path, secret, dump, changes):
    issuer.secret = secret
    file, link = cluster.kubeconfig_for(issuer.user(**changes)), tmp_path / "link"
    file.write_text(dump(yaml.safe_load(file.read_text())) + "\n# é\n" * (dump is yaml.safe_dump))
    link.symlink_to(file)
    with ThreadPoolExecutor() as threads:
        assert set(threads.map(our_user, [link] * 4)) == {issuer.username}
    assert (kubectl_user(link), issuer.refreshes) == (issuer.username, 1)
    assert issuer.refresh_token in file.read_text()
    assert ("# é" in file.read_text()) == (dump is yaml.safe_dump)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)


def test_a_refused_refresh_token_is_not_quoted(cluster, issuer):
    file = cluster.kubeconfig_for(issuer.user(refresh_token="hunter2"))
    with pytest.raises(Unreachable, match=r"client 'cli'.*refused.*log in again") as caught:
        our_user(file)
    assert "hunter2" not in str(caught.value)


def test_tokens_that_cannot_be_saved_are_kept_in_memory(cluster, issuer):
    file = cluster.kubeconfig_for(issuer.user())
    access, issuer.issue = Kubeconfig.from_files([file]).access(None), lambda: unsigned_jwt(exp=1)
    file.unlink()
    assert len({log_in(access, 60).authorization for _ in range(3)}) == issuer.refreshes == 3


def test_a_replaced_kubeconfig_never_mixes_the_tokens_of_two_logins(cluster, issuer):
    file = cluster.kubeconfig_for(issuer.user())
    first = Kubeconfig.from_files([file]).access(None)
    token = unsigned_jwt(exp=time.time() + 3600)
    other = cluster.kubeconfig_for(issuer.user(client_id="other", id_token=token)).read_text()
    file.write_text(other)
    assert token not in obtain(first, 60).authorization
    assert file.read_text() == other
    assert obtain(Kubeconfig.from_files([file]).access(None), 60).authorization == f"Bearer {token}"


def test_a_read_only_kubeconfig_is_not_replaced(cluster, issuer):
    file = cluster.kubeconfig_for(issuer.user())
    file.chmod(0o400)
    before = file.read_text()
    assert (our_user(file), file.read_text()) == (issuer.username, before)


def test_a_kubeconfig_keeps_its_owner_under_sudo(cluster, issuer):
    file = cluster.kubeconfig_for(issuer.user())
    owner = os.geteuid() or 1234  # Only root can give a file away.
    os.chown(file, owner, -1)
    assert our_user(file) == issuer.username
    assert (issuer.refresh_token in file.read_text(), file.stat().st_uid) == (True, owner)
