"""The request that sets a commit's status, for each kind of git host."""

import base64
import hashlib
import re
from contextlib import suppress
from urllib.parse import quote

from reconciler.config.daemon import CommitStatusSettings
from reconciler.config.source import SourceSettings
from reconciler.daemon.notify.client import read_line
from reconciler.model.errors import SourceError
from reconciler.source import github_app
from reconciler.source.http_client import HttpFailure, send
from reconciler.source.process import Runner
from reconciler.source.refs import FULL_ID
from reconciler.source.remote import Remote

_BITBUCKET_KEY_LENGTH = 40


def set_status(
    host: CommitStatusSettings,
    source: SourceSettings,
    context: str,
    commit: str,
    succeeded: bool | None,
    text: str,
) -> None:
    """With `succeeded` None, the status is pending."""
    url, body = _request(host, context, commit, succeeded)
    if host.kind == "gitlab" and (ref := _ref_name(source)):
        body["ref"] = ref  # Or GitLab files the status under any branch that has the commit.
    if host.token_file:
        token = read_line(host.token_file, "commit_status.token_file")
    else:
        token = github_app.installation_token(source.auth, host.api_url)
    authorization = f"Bearer {token}"
    if host.kind == "azure-devops":
        authorization = f"Basic {base64.b64encode(f':{token}'.encode()).decode()}"
    try:
        headers = {"Authorization": authorization}
        send(url, {**body, "description": text}, headers, ca_file=source.auth.ca_file)
    except HttpFailure as error:
        if error.code == 401 and not host.token_file:
            github_app.forget_tokens()
        raise


def _request(
    host: CommitStatusSettings, context: str, commit: str, succeeded: bool | None
) -> tuple[str, dict[str, object]]:
    base, repository = host.api_url.rstrip("/"), quote(host.repository)
    owner, _, name = repository.partition("/")

    def word(success: str, failure: str, pending: str = "pending") -> str:
        return pending if succeeded is None else success if succeeded else failure

    if host.kind == "gitlab":
        url = f"{base}/projects/{quote(host.repository, safe='')}/statuses/{commit}"
        return url, {"state": word("success", "failed"), "name": context}
    if host.kind == "azure-devops":
        url = f"{base}/{owner}/_apis/git/repositories/{name}/commits/{commit}/statuses"
        genre, _, label = context.partition("/")
        return f"{url}?api-version=7.0", {
            "state": word("succeeded", "failed"),
            "context": {"genre": genre, "name": label},
        }
    if host.kind in ("bitbucket", "bitbucket-server"):
        if host.kind == "bitbucket":
            url = f"{base}/repositories/{repository}/commit/{commit}/statuses/build"
            link = f"https://bitbucket.org/{repository}/commits/{commit}"
        else:
            path = f"/projects/{owner}/repos/{name}/commits/{commit}"
            url, link = f"{base}{path}/builds", base.partition("/rest/")[0] + path
        key = hashlib.sha256(context.encode()).hexdigest()[:_BITBUCKET_KEY_LENGTH]
        state = word("SUCCESSFUL", "FAILED", "INPROGRESS")
        return url, {"state": state, "key": key, "name": context, "url": link}
    url = f"{base}/repos/{repository}/statuses/{commit}"
    return url, {"state": word("success", "failure"), "context": context}


def _ref_name(source: SourceSettings) -> str | None:
    """Returns the branch or tag that we follow, if there is one."""
    ref = source.ref or "HEAD"
    if ref == "HEAD" and source.url:
        with suppress(SourceError):
            ref = Remote(source.url, source.auth, Runner(source.timeout)).head() or ref
    if ref == "HEAD" or FULL_ID.fullmatch(ref):
        return None
    return re.sub(r"^refs/(heads|tags)/", "", ref)
