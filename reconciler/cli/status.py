"""`reconcile status`: a running daemon's report."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from reconciler.cli.inputs import selector_of
from reconciler.cli.options import Options
from reconciler.cli.output import show
from reconciler.config.load import find_config
from reconciler.daemon.notify.client import read_line
from reconciler.model.change import WRITES
from reconciler.model.errors import ConfigError, Problem, ReconcilerError
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.usage import HealthState
from reconciler.report.reader import from_document
from reconciler.report.wording import short, some
from reconciler.source.http_client import HttpFailure, send

_POLL_SECONDS = 0.25
_FETCH_SECONDS = 10  # However short --timeout is, the daemon gets this long to ask git.


class _Health(NamedTuple):
    state: str
    reason: str
    untested: list[str]


class _Wait(NamedTuple):
    """The daemon's answer about the awaited commit."""

    fetched: bool  # It has fetched since the wait began.
    found: bool  # The commit is in the ref's history.
    reached: list[str]  # The clusters that are at the commit, or at a descendant.
    # With --healthy, for each of those: None until its first check has ended.
    health: Mapping[str, _Health | None]
    stopped: Mapping[str, str]  # Why a rollout keeps the commit from a cluster.


def run_status(
    options: Options,
    url: str | None,
    token_file: Path | None,
    commit: str | None,
    timeout: float,
    *,
    healthy: bool = False,
) -> int:
    if healthy and commit is None:
        raise ConfigError("--healthy: needs a commit; add --wait $(git rev-parse HEAD)")
    if commit is not None and not re.fullmatch("[0-9a-f]{7,64}", commit):
        raise ConfigError("--wait: takes a commit id; try --wait $(git rev-parse HEAD)")
    selector_of(options)
    url = url or _own_url(options)
    if not url.startswith(("http://", "https://")):
        raise ConfigError("--url: must start with http:// or https://")
    headers = (
        {"Authorization": f"Bearer {read_line(token_file, '--token-file')}"} if token_file else {}
    )
    started = time.monotonic()
    deadline = started + (timeout if commit else 0)
    while True:
        began = time.monotonic()
        try:
            report, wait = _fetch_status(url, headers, options, commit, began - started, healthy)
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
            if commit is None:
                return show(report, options, advice=False)
            behind = [*unknown, *_clusters_behind(report, wait, named)]
            has_answered = wait.fetched and all(wait.health.values())
            is_late = began >= deadline and (has_answered or began >= started + _FETCH_SECONDS)
            if final := _final_report(report, wait, behind, commit, timeout if is_late else None):
                return show(final, options, advice=False)
        time.sleep(max(_POLL_SECONDS, 2 * (time.monotonic() - began)))


def _final_report(
    report: Report, wait: _Wait, behind: list[str], commit: str, expired: float | None
) -> Report | None:
    """Returns None to go on waiting. `expired` is the timeout, once that has passed."""
    errors, pending, untested = [], [], list[str]()
    for cluster, health in wait.health.items():
        if health is None:
            pending.append(f"{cluster}: the first check of its workloads has not ended")
            continue
        untested += (f"{cluster}: {note}" for note in health.untested)
        if health.state == HealthState.PROGRESSING:
            pending.append(f"{cluster}: {health.reason}")
        elif health.state == HealthState.FAILED:
            errors.append(f"{cluster}: {health.reason}")
        elif health.state != HealthState.HEALTHY:
            errors.append(f"{cluster}: cannot judge the workloads of {health.reason}")
    if stopped := [it for it in behind if it in wait.stopped]:
        reason = wait.stopped[stopped[0]]
        errors.append(f"commit {short(commit)} will not reach {some(stopped, 5)}, as {reason}")
    elif expired is not None:
        errors += (f"not healthy within {expired:g} s: {it}" for it in pending)
        errors += [_timeout_message(behind, commit, expired, wait)] if behind else []
    if not errors and (behind or pending):
        return None
    return replace(
        report,
        problems=(*report.problems, *(Problem(None, it) for it in errors)),
        warnings=(*report.warnings, *(Problem(None, it) for it in untested)),
    )


def _own_url(options: Options) -> str:
    host, port = find_config(options.config).settings.server.listen
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _fetch_status(
    url: str,
    headers: dict[str, str],
    options: Options,
    commit: str | None,
    waited: float,
    healthy: bool,
) -> tuple[Report, _Wait]:
    query = {"cluster": options.cluster, "selector": options.selector or ()}
    if commit:
        query |= {"wait": commit, "waited": str(int(waited * 1000))}
    if healthy:
        query["healthy"] = "true"
    address = f"{url.rstrip('/').removesuffix('/status')}/status?{urlencode(query, doseq=True)}"
    try:
        document = json.loads(send(address, None, headers))
        report = from_document(document)
        wait = document.get("wait")
        if healthy and not (wait and ("health" in wait or not wait["fetched"])):
            raise ReconcilerError("--healthy: the daemon is of an earlier release; upgrade it")
        if wait:
            health = {
                name: it and _Health(it["state"], it["reason"], list(it["untested"]))
                for name, it in wait.get("health", {}).items()
            }
            reached, stopped = list(wait["reached"]), dict(wait.get("stopped", {}))
            return report, _Wait(wait["fetched"], wait["found"], reached, health, stopped)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ReconcilerError(
            "the response is not a secret-reconciler status; check --url"
        ) from None
    # An earlier release knows no ancestry, so only the commit itself counts.
    reached = [
        it.name for it in report.clusters if commit and (it.revision or "").startswith(commit)
    ]
    return report, _Wait(fetched=True, found=True, reached=reached, health={}, stopped={})


def _timeout_message(behind: list[str], commit: str, timeout: float, wait: _Wait) -> str:
    message = f"{some(behind, 5)} did not get commit {short(commit)} within {timeout:g} s"
    if not wait.fetched:
        return f"{message}: the daemon could not fetch the repo in that time"
    if not wait.found:
        return f"{message}: it is not in the history of source.ref; push it, or merge it"
    return message


def _clusters_behind(report: Report, wait: _Wait, named: set[str]) -> list[str]:
    def has_it(cluster: ClusterReport) -> bool:
        is_pending = not report.applied and any(it.action in WRITES for it in cluster.secrets)
        return cluster.name in wait.reached and not is_pending

    awaited = [
        it for it in report.clusters if it.name in named or it.state is not ClusterState.PAUSED
    ]
    if not report.clusters:
        return ["the daemon"]
    return [cluster.name for cluster in awaited if not has_it(cluster)]
