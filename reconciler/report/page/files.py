"""The files that the page loads, and the policy that lets it load no others."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_CONTENT_TYPES = {
    "page.css": "text/css; charset=utf-8",
    "page.js": "text/javascript; charset=utf-8",
    "morph.js": "text/javascript; charset=utf-8",
    "icon.svg": "image/svg+xml",
}


class Asset(NamedTuple):
    content_type: str
    body: bytes


@cache
def assets() -> Mapping[str, Asset]:
    """By request path, for a page that is served at `/`."""
    folder = files("reconciler.report.page") / "static"
    return {
        f"/static/{name}": Asset(content_type, (folder / name).read_bytes())
        for name, content_type in _CONTENT_TYPES.items()
    }
