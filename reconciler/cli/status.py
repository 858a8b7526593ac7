"""`reconcile status`: a running daemon's report."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

from reconciler.cli.inputs import selector_of
from reconciler.cli.options import Options
from reconciler.cli.output import show
from reconciler.config.load import find_config
from reconciler.daemon.notify.client import HttpFailure, read_line, send
from reconciler.model.change import WRITES
from reconciler.model.errors import ConfigError, Problem, ReconcilerError
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.report.reader import from_document
from reconciler.report.wording import short, some

_POLL_SECONDS = 0.25


def run_status(
    options: Options, url: str | None, token_file: Path | None, commit: str | None, timeout: float
) -> int:
    if commit is not None and not re.fullmatch("[0-9a-f]{7,64}", commit):
        raise ConfigError("--wait: takes a commit id; try --wait $(git rev-parse HEAD)")
    selector_of(options)
    url = url or _own_url(options)
    if not url.startswith(("http://", "https://")):
        raise ConfigError("--url: must start with http:// or https://")
    headers = (
        {"Authorization": f"Bearer {read_line(token_file, '--token-file')}"} if token_file else {}
    )
    deadline = time.monotonic() + (timeout if commit else 0)
    while True:
        began = time.monotonic()
        try:
            report, revisions = _fetch_status(url, headers, options)
        except HttpFailure as error:
            if not error.is_transient or began >= deadline:
                remedy = "check --url, and that it is running"
                if error.code == 401:
                    remedy = "pass --token-file with the token of its server.token_file"
                raise ReconcilerError(f"cannot query the daemon: {error}; {remedy}") from None
        else:
            named = set(options.cluster)
            if (unknown := named - {it.name for it in report.clusters}) and began >= deadline:
                raise ConfigError(
                    f"--cluster: the daemon has no cluster {', '.join(sorted(unknown))}"
                )
            if options.selector and not report.clusters and began >= deadline:
                raise ConfigError(
                    "--selector: none of the daemon's clusters matches; check its labels"
                )
            behind = (
                [*unknown, *_clusters_behind(report, revisions, commit, named)] if commit else []
            )
            if commit and behind and began >= deadline:
                message = (
                    f"{some(behind, 5)} did not get commit {short(commit)} within {timeout:g} s"
                )
                report = replace(report, problems=(*report.problems, Problem(None, message)))
            if not behind or began >= deadline:
                return show(report, options, advice=False)
        time.sleep(max(_POLL_SECONDS, 2 * (time.monotonic() - began)))


def _own_url(options: Options) -> str:
    host, port = find_config(options.config).settings.server.listen
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _fetch_status(url: str, headers: dict[str, str], options: Options) -> tuple[Report, list[str]]:
    choice = urlencode({"cluster": options.cluster, "selector": options.selector or ()}, doseq=True)
    try:
        document = json.loads(
            send(f"{url.rstrip('/').removesuffix('/status')}/status?{choice}", None, headers)
        )
    except ValueError:
        raise ReconcilerError(
            "the response is not a secret-reconciler status; check --url"
        ) from None
    return from_document(document), [str(it) for it in document.get("revisions", ())]


def _clusters_behind(
    report: Report, revisions: Sequence[str], commit: str, named: set[str]
) -> list[str]:
    """Returns the clusters that have neither `commit` nor one that was fetched after it."""
    start = max(
        (i for i, it in enumerate(revisions) if it.startswith(commit)), default=len(revisions)
    )

    def has_it(cluster: ClusterReport) -> bool:
        revision = cluster.revision or ""
        is_pending = not report.applied and any(it.action in WRITES for it in cluster.secrets)
        return (revision.startswith(commit) or revision in revisions[start:]) and not is_pending

    awaited = [
        it for it in report.clusters if it.name in named or it.state is not ClusterState.PAUSED
    ]
    if not report.clusters:
        return ["the daemon"]
    return [cluster.name for cluster in awaited if not has_it(cluster)]
