"""Tells whether a checkout lacks pushed commits, so that applying it would undo them."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.config.source import SourceSettings
from reconciler.model.errors import SourceError
from reconciler.source.checkout import Checkout
from reconciler.source.origin_history import is_ancestor, remote_of
from reconciler.source.process import CommandFailed, Runner

_UPSTREAM_SECONDS = 5
_HEADS, _ORIGIN = "refs/heads/", "refs/remotes/origin/"


class _Upstream(NamedTuple):
    tracking: str  # The local ref that remembers the last fetch.
    remote: str
    ref: str  # On the remote.


def behind_upstream(folder: Path, settings: SourceSettings, ref: str = "HEAD") -> str | None:
    """Returns a message if the working tree, or the local branch `ref`, is behind, else None."""
    checkout = Checkout.around(Path(os.path.realpath(folder)), Runner(settings.timeout))
    if checkout is None or (commit := checkout.objects.find_commit(ref)) is None:
        return None
    branch, is_current, upstream = _local_branch(checkout, ref)
    who = f"branch {branch!r}" if branch else "HEAD"
    if upstream and (lack := _lack(checkout, commit, upstream, settings)):
        # Without an option, git refuses to pull into a branch that has commits of its own.
        first = "" if is_current else "switch to it and "
        return f"{who} {lack}; {first}run `git pull --no-rebase`"
    if ref != "HEAD" and not is_current:
        return None
    if not (base := _base(checkout, branch, settings, bool(upstream))):
        return None
    other = _Upstream(_ORIGIN + base, "origin", base if base == "HEAD" else _HEADS + base)
    if other != upstream and (lack := _lack(checkout, commit, other, settings)):
        name = shlex.quote(base)
        if _is_too_shallow_to_merge(checkout, commit, other):
            return f"{who} {lack}; run `git pull --no-rebase --unshallow origin {name}`"
        return f"{who} {lack}; run `git pull --no-rebase origin {name}`"
    return None


def _is_too_shallow_to_merge(checkout: Checkout, commit: str, upstream: _Upstream) -> bool:
    try:
        checkout.git("merge-base", commit, upstream.tracking)
    except CommandFailed:
        return checkout.is_shallow()
    return False


def _local_branch(checkout: Checkout, ref: str) -> tuple[str | None, bool, _Upstream | None]:
    """Returns the name of the branch that `ref` means, whether it is HEAD, and its upstream."""
    fields = "%(refname:lstrip=2) %(upstream) %(upstream:remotename) %(upstream:remoteref) %(HEAD)."
    for line in checkout.line("for-each-ref", f"--format={fields}", _HEADS).splitlines():
        name, *upstream, mark = line.split(" ", 4)
        if ref in (name, _HEADS + name) or (ref == "HEAD" and mark == "*."):
            return name, mark == "*.", _Upstream(*upstream) if all(upstream) else None
    return None, False, None


def _base(
    checkout: Checkout, branch: str | None, settings: SourceSettings, has_upstream: bool
) -> str | None:
    """Returns the branch of `origin` that the clusters most likely follow."""
    if not checkout.origin():
        return None
    if settings.ref and settings.ref != "HEAD":
        return settings.ref.removeprefix(_HEADS)
    is_configured = bool(settings.url)
    if has_upstream and not is_configured:
        return None  # Each environment may have a branch of its own.

    def refs(*arguments: str) -> list[str]:
        return checkout.line("for-each-ref", *arguments).split()

    default = next(iter(refs("--format=%(symref:lstrip=3)", f"{_ORIGIN}HEAD")), "HEAD")
    if is_configured:
        return default
    names = "--format=%(refname:lstrip=3)"
    if branch:
        return branch if branch in refs(names, _ORIGIN + branch) else default
    if here := [it for it in refs(names, "--points-at=HEAD", _ORIGIN) if it != "HEAD"]:
        return default if default in here else here[0]
    return None if refs("--points-at=HEAD", "refs/tags") else default  # A tag is chosen on purpose.


def _lack(
    checkout: Checkout, commit: str, upstream: _Upstream, settings: SourceSettings
) -> str | None:
    name, contained = upstream.tracking.split("/", 2)[-1], None
    with suppress(CommandFailed):  # The tracking ref may be gone.
        fetched = checkout.line("rev-parse", "--verify", upstream.tracking)
        if not is_ancestor(checkout, fetched, commit, settings):
            count = int(checkout.line("rev-list", "--count", f"{commit}..{fetched}", "--"))
            return f"is {'1 commit' if count == 1 else f'{count} commits'} behind {name!r}"
        contained = fetched
    tip = _remote_tip(checkout, upstream, settings)
    # In a shallow clone, asking again would fetch the history again.
    if tip and tip != contained and not is_ancestor(checkout, tip, commit, settings):
        return f"lacks commit {tip[:12]} of {name!r}"
    return None


def _remote_tip(checkout: Checkout, upstream: _Upstream, settings: SourceSettings) -> str | None:
    with suppress(SourceError):
        runner = Runner(min(settings.timeout, _UPSTREAM_SECONDS))
        output = remote_of(checkout, upstream.remote, settings, runner).run(
            checkout.command("ls-remote", "--", upstream.remote, upstream.ref)
        )
        for line in os.fsdecode(output).split("\n"):
            if line.endswith(f"\t{upstream.ref}"):
                return line.split()[0]
    return None
