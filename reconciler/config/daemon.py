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
    """The address for health checks, metrics, /status and the fleet page."""
    token_file: File | None = None
    """Holds a token that /status and the fleet page then require."""


class WebhookSettings(Section):
    listen: Listen = Field(default="0.0.0.0:9292", validate_default=True)
    """The address for POST /webhook."""
    secret_file: File
    """Holds the secret that the git host signs with."""


class HighAvailabilitySettings(Section):
    cluster: ClusterName
    """The cluster, from `clusters`, that holds the Leases."""
    namespace: NamespaceName
    """The namespace of the Leases."""
    lease_duration: Annotated[Duration, Field(ge=2)] = Field(default="14s", validate_default=True)
    """How long a replica may be silent before it loses its clusters. At least 2s."""


class NotificationSettings(Section):
    kind: Literal["webhook", "slack"]
    """The format of the messages. `webhook` posts JSON events."""
    url_file: File
    """Holds the URL to post to."""


class CommitStatusSettings(Section):
    kind: Literal["github", "gitlab", "gitea", "azure-devops", "bitbucket", "bitbucket-server"]
    """The git host. For Forgejo, use `gitea`."""
    api_url: HttpUrl
    """Such as https://api.github.com, https://gitlab.com/api/v4 or https://HOST/api/v1."""
    repository: str
    """OWNER/NAME. For Azure DevOps and Bitbucket Server, PROJECT/NAME."""
    token_file: File | None = None
    """Holds a token that may set commit statuses. Default: `source.auth.github_app`."""
