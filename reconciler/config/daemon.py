"""Settings that only the daemon uses."""

from typing import Annotated, Literal

from pydantic import Field

from reconciler.config.fields import (
    ClusterName,
    Duration,
    File,
    HttpUrl,
    Listen,
    NamespaceName,
    Section,
)


class ServerSettings(Section):
    listen: Listen = Field(default="127.0.0.1:8080", validate_default=True)
    """Serves /healthz, /readyz, /metrics, /status and the page at /."""
    token_file: File | None = None
    """If set, /status and the page ask for this token."""


class WebhookSettings(Section):
    listen: Listen = Field(default="0.0.0.0:9292", validate_default=True)
    """Serves POST /webhook and nothing else."""
    secret_file: File
    """A file that holds the secret that the git host signs with."""


class HighAvailabilitySettings(Section):
    cluster: ClusterName
    """The cluster, from `clusters`, that holds the Leases."""
    namespace: NamespaceName
    """The namespace of the Leases."""
    lease_duration: Annotated[Duration, Field(ge=2)] = Field(default="14s", validate_default=True)
    """How long a replica may be silent before the others take over its clusters."""


class NotificationSettings(Section):
    kind: Literal["webhook", "slack"]
    """`webhook` posts JSON events; `slack` posts Slack-compatible messages."""
    url_file: File
    """A file that holds the URL, which is often a credential."""


class CommitStatusSettings(Section):
    kind: Literal["github", "gitlab", "gitea", "azure-devops", "bitbucket", "bitbucket-server"]
    """The git host's API. Forgejo counts as `gitea`."""
    api_url: HttpUrl
    """Such as https://api.github.com, https://gitlab.com/api/v4 or https://HOST/api/v1."""
    repository: str
    """OWNER/NAME. For Azure DevOps and Bitbucket Server, PROJECT/NAME."""
    token_file: File | None = None
    """A file with a token that may set commit statuses. Default: `source.auth.github_app`."""
