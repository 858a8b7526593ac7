"""Runs git against a remote repo, and turns git's errors into a cause and a remedy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.config.source import AuthSettings
from reconciler.model.errors import SourceError
from reconciler.source.credentials import transport_environment
from reconciler.source.listing import path_text
from reconciler.source.process import CommandFailed, Runner

_TOKEN_REFUSED = r"Authentication failed|could not read (Username|Password)|returned error: 40[13]"
# The first match wins. The server's own words are never passed on: they could echo a token.
_CAUSES = {
    r"No user exists for uid": (
        "ssh needs a passwd entry for this uid; add one, or install libnss-wrapper"
    ),
    r"ssh: (command )?not found|cannot run ssh": "ssh is not installed; install OpenSSH's client",
    r"HOST IDENTIFICATION HAS CHANGED": (
        "the host key has changed; if that is expected, update source.auth.known_hosts_file"
    ),
    r"Host key verification failed": (
        "the host key is unknown; check it, and add it to source.auth.known_hosts_file"
    ),
    r"Load key .*: (invalid|error in)": (
        "authentication failed: source.auth.ssh_key_file is not a private key that ssh can load"
    ),
    r"Permission denied \(|Too many authentication failures": (
        "authentication failed; check that source.auth.ssh_key_file has no passphrase "
        "and may read the repo"
    ),
    _TOKEN_REFUSED: (
        "authentication failed; check source.auth.token_file and source.auth.username"
    ),
    r"returned error: 30\d": (
        "the server redirects, and a token is never forwarded; "
        "set source.url to the final address, which often ends in .git"
    ),
    r"unable to access .*(certificate|CA cert|trust anchors)": (
        "the server's certificate is not trusted; check the host name and its expiry, "
        "or set its CA certificate in source.auth.ca_file"
    ),
    r"(?i:repository .*not found)|does not appear to be a git repo": (
        "there is no such repo, or these credentials may not see it; check source.url"
    ),
    r"Could not resolve (host|proxy)": "the host name does not resolve; check source.url and DNS",
    r"Failed to connect|Couldn't connect|ssh: connect to host|Connection (refused|reset|closed)": (
        "the server is unreachable; check source.url and the network"
    ),
    r"returned error: (429|5\d\d)": "the server is failing or overloaded; try again later",
}


class Unavailable(SourceError):
    """The remote, the network or the credentials failed. Our cache is not at fault."""


@dataclass(frozen=True)
class Remote:
    url: str
    auth: AuthSettings
    runner: Runner

    def run(self, command: Sequence[str]) -> bytes:
        with transport_environment(self.url, self.auth) as env:
            try:
                return self.runner.run(command, env=env)
            except CommandFailed as error:
                stderr = error.stderr
        if (app := self.auth.github_app) and re.search(_TOKEN_REFUSED, stderr):
            from reconciler.source.github_app import forget_tokens

            forget_tokens()
            raise Unavailable(
                f"cannot fetch {self.url}: the token of GitHub App {app.id} was refused; "
                "install the app on this repo, with read access to its contents"
            )
        for pattern, cause in _CAUSES.items():
            if re.search(pattern, stderr):
                raise Unavailable(f"cannot fetch {self.url}: {cause}")
        own_words = re.sub(r"(?m)^(remote:|fatal: remote error:).*", "the server refused", stderr)
        raise CommandFailed(f"cannot fetch {self.url}: git", own_words)

    def head(self) -> str | None:
        """Returns the full name of the remote's default branch."""
        command = ["git", "--git-dir=/dev/null", "ls-remote", "--symref", "--", self.url, "HEAD"]
        found = re.match(r"ref: (\S+)\tHEAD", path_text(self.run(command)))
        return found[1] if found else None

    def refs(self) -> dict[str, str]:
        """Returns the remote's object ids by full ref name. Ignores any local repo's config."""
        output = self.run(["git", "--git-dir=/dev/null", "ls-remote", "--", self.url])
        pairs = (line.split("\t") for line in path_text(output).split("\n") if "\t" in line)
        return {name: target for target, name in pairs if not name.endswith("^{}")}
