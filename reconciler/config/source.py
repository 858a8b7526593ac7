"""Settings for where definitions come from and how they are decrypted."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.config.fields import Duration, File, HttpUrl, RepoPath, Section, beside_config

_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<user>[^/]*)@)?")
_SCP_LIKE = re.compile(r"[^/:]+:")
_REF = re.compile(r"(?![-+/])(?!.*\.\.)[^\x00-\x20\x7f~^:?*\[\\]+")


def check_ref(ref: str) -> str:
    if not _REF.fullmatch(ref):
        raise ValueError("must be the name of a branch or tag, or a commit id")
    return ref


class GitHubAppSettings(Section):
    id: Annotated[int, Field(gt=0)] | Annotated[str, Field(pattern=r"^[\w.]+$")]
    """The app's ID, or its client ID."""
    installation_id: Annotated[int, Field(gt=0)]
    """The number at the end of the installation's address on GitHub."""
    key_file: File
    """The app's private key."""
    api_url: HttpUrl | None = None
    """GitHub's API. Default: derived from `source.url`; for statuses, `commit_status.api_url`."""


class AuthSettings(Section):
    ssh_key_file: File | None = None
    """Private key for an ssh URL, without a passphrase."""
    known_hosts_file: File | None = None
    """Host keys to trust for an ssh URL. Default: ssh's own files."""
    username: str | None = None
    """User name sent with the token. Default: git."""
    token_file: File | None = None
    """Token or password for an https URL. With one, redirects are refused."""
    ca_file: File | None = None
    """Certificate authorities to trust for an https URL."""
    github_app: GitHubAppSettings | None = None
    """Log in to an https URL as a GitHub App, instead of with `token_file`."""


class VerifySettings(Section):
    allowed_signers_file: File | None = None
    """SSH keys that may sign commits, in ssh-keygen's allowed signers format."""
    pgp_keyring_file: File | None = None
    """Exported PGP public keys that may sign commits."""

    @model_validator(mode="after")
    def _names_signers(self) -> Self:
        if not (self.allowed_signers_file or self.pgp_keyring_file):
            raise ValueError("needs allowed_signers_file or pgp_keyring_file")
        return self


class SourceSettings(Section):
    url: str | None = None
    """An https or ssh URL, or a local repo's path. Default: the files beside the config."""
    ref: str | None = None
    """Branch, tag or commit. Default: the remote's HEAD."""
    path: RepoPath = ""
    """The folder inside the repo that layer paths start from."""
    interval: Duration = Field(default="60s", validate_default=True)
    """How often the daemon polls."""
    timeout: Duration = Field(default="2m", validate_default=True)
    """The timeout of one fetch."""
    ignore: tuple[str, ...] = ()
    """Files to leave out, as .gitignore patterns relative to `path`."""
    auth: AuthSettings = Field(default_factory=AuthSettings)
    verify: VerifySettings | None = None
    """Accept only signed commits."""

    @field_validator("url")
    @classmethod
    def _usable_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is None:
            return None
        if not url or url.startswith("-") or re.match(r"[\w+.-]+::", url) or not url.isprintable():
            raise ValueError("must be an https or ssh URL, or the path of a local repo")
        if match := _URL.match(url):
            scheme, user = match["scheme"], match["user"]
            if scheme not in {"https", "http", "ssh", "file"}:
                raise ValueError("must be an https or ssh URL, or the path of a local repo")
            if user and (scheme != "ssh" or ":" in user):
                raise ValueError("must not contain credentials; set them under source.auth")
            return url
        return url if _SCP_LIKE.match(url) else str(beside_config(Path(url), info))

    @field_validator("ref", mode="before")
    @classmethod
    def _usable_ref(cls, ref: object) -> object:
        return check_ref(ref) if isinstance(ref, str) else ref


_Allowed = tuple[Annotated[str, Field(min_length=1)], ...]


class ExternalKeySettings(Section):
    """Keys used through the sops binary. A file's key is used only if it is listed here."""

    hc_vault: _Allowed = ()
    """Addresses of Vault or OpenBao servers, or the URIs of single keys."""
    kms: _Allowed = ()
    """ARNs of AWS KMS keys and roles, and profiles as `profile:NAME`. `*` is a wildcard."""
    gcp_kms: _Allowed = ()
    """Resource ids of GCP KMS keys. `*` is a wildcard."""
    azure_kv: _Allowed = ()
    """URLs of Azure key vaults, or of single keys."""
    age: _Allowed = ()
    """Plugin and post-quantum age recipients. `*` is a wildcard."""


class KeySettings(Section):
    age_files: tuple[File, ...] | None = None
    """Files of age identities or SSH private keys. Default: wherever sops looks."""
    gnupg_home: File | None = None
    """GnuPG's home folder. Default: GNUPGHOME, then ~/.gnupg."""
    external: ExternalKeySettings = Field(default_factory=ExternalKeySettings)
