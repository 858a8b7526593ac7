"""Reads the file that `webhook.secret_file` names."""

from pathlib import Path

from reconciler.formats.credentials import read_token
from reconciler.model.errors import ConfigError


def read_secret(path: Path) -> bytes:
    secret = read_token(path, ConfigError, "webhook.secret_file")
    if not secret:
        raise ConfigError(
            f"webhook.secret_file: {path} is empty; fill it with `openssl rand -hex 32`"
        )
    return secret
