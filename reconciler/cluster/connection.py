"""A pool of connections to one API server, for one set of credentials."""

import errno
import ipaddress
import os
import resource
import socket
import ssl
import weakref
from contextlib import ExitStack, suppress
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import exceptions
from urllib3.exceptions import InsecureRequestWarning

from reconciler.cluster.access import Access, Credentials
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.idle_connections import IdleConnections
from reconciler.cluster.throttle import WIDE

_OUT_OF_FILES = "this process has too many open files; raise its limit, as with `ulimit -n`"

_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
]


class ConnectionLost(Unreachable):
    """The connection broke. A retry may succeed."""


def open_pool(access: Access, credentials: Credentials) -> urllib3.HTTPConnectionPool:
    pool, idle = _new_pool(access, credentials), IdleConnections(_idle_connections())
    pool.pool = cast(Any, idle)
    weakref.finalize(pool, idle.close)
    return pool


def _new_pool(access: Access, credentials: Credentials) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"socket_options": _SOCKET_OPTIONS}
    if access.server.startswith("https:"):
        options |= {"ssl_context": _tls(access, credentials), "server_hostname": access.server_name}
        if access.insecure:
            urllib3.disable_warnings(InsecureRequestWarning)
            options["cert_reqs"] = ssl.CERT_NONE
    proxy = access.proxy or _proxy_from_environment(access.server)
    if not proxy:
        return urllib3.PoolManager(**options).connection_from_url(access.server)
    try:
        return _proxy_manager(proxy, access, options).connection_from_url(access.server)
    except (ValueError, AssertionError):
        raise Unreachable(
            "its proxy is not an http, https or socks5 URL; correct proxy-url"
        ) from None


def unreachable(server: str, error: Exception) -> Unreachable:
    if _is_out_of_files(error):
        return ConnectionLost(_OUT_OF_FILES)
    check = "check the address, the network and that the cluster is up"
    cause = error.args[0] if error.args else None
    if isinstance(error, exceptions.NameResolutionError):
        return Unreachable(f"the name of {server} does not resolve; {check}")
    if isinstance(error, exceptions.NewConnectionError):
        return ConnectionLost(f"cannot connect to {server}; {check}")
    if isinstance(error, exceptions.TimeoutError | TimeoutError):
        return Unreachable(f"{server} timed out; {check}")
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Unreachable(
            f"the certificate of {server} is not trusted ({cause.verify_message}); "
            "check the kubeconfig's certificate authority"
        )
    if isinstance(error, exceptions.ProxyError):
        return Unreachable(f"the proxy could not reach {server}; check the proxy settings")
    if isinstance(error, ValueError) and not isinstance(error, exceptions.HTTPError):
        return Unreachable("its credentials are not valid in a header; check the token")
    return ConnectionLost(f"the connection to {server} was lost; {check}")


def _is_out_of_files(error: BaseException | None) -> bool:
    while error and getattr(error, "errno", None) != errno.EMFILE:
        error = error.__cause__ or error.__context__
    return error is not None


def _idle_connections() -> int:
    """With a low limit on open files, idle connections would leave none for other clusters."""
    return 1 if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 1024 else WIDE


def _proxy_manager(url: str, access: Access, options: dict[str, Any]) -> urllib3.PoolManager:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if parts.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # As with kubectl, the proxy resolves the server's name.
        address = f"socks5h://{parts.netloc.rpartition('@')[2]}"
        return SOCKSProxyManager(address, user or None, password or None, **options)
    if parts.scheme == "https":  # kubectl expects the cluster's authority to have signed it.
        trust = _tls(access, Credentials(None, None, None))
        trust.load_default_certs()
        options = {**options, "proxy_ssl_context": trust}
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if user else None)
    return urllib3.ProxyManager(parts.geturl(), proxy_headers=headers, **options)


def _tls(access: Access, credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if access.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif access.authority:
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=access.authority.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
        if credentials.certificate and credentials.key:
            with ExitStack() as pipes:
                paths = [_as_path(it, pipes) for it in (credentials.certificate, credentials.key)]
                context.load_cert_chain(paths[0], paths[1], password="")
    except (OSError, ValueError) as error:
        if _is_out_of_files(error):
            raise Unreachable(_OUT_OF_FILES) from None
        raise Unreachable(
            "its certificates or client key are not usable PEM; replace them"
        ) from None
    return context


def _as_path(content: bytes, stack: ExitStack) -> str:
    """`ssl` reads keys only from paths, and ours must stay off the disk."""
    if hasattr(os, "memfd_create"):
        reader = writer = os.memfd_create("pem")
    else:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
    stack.callback(os.close, reader)
    os.write(writer, content)
    if writer != reader:
        os.close(writer)
    return f"/dev/fd/{reader}"


def _proxy_from_environment(server: str) -> str | None:
    """As kubectl chooses it: never for loopback, and NO_PROXY may hold domains and networks."""
    parts = urlsplit(server)
    host, variable = parts.hostname or "", f"{parts.scheme}_proxy"
    proxy = os.environ.get(variable.upper()) or os.environ.get(variable)
    exempt = (os.environ.get("NO_PROXY") or os.environ.get("no_proxy") or "").split(",")
    for entry in filter(
        None, (it.strip().lower() for it in [*exempt, "localhost", "127.0.0.0/8", "::1"])
    ):
        name = entry.removesuffix(f":{parts.port}").strip("[]")
        if name in ("*", host) or host.endswith("." + name.lstrip("*.")):
            return None
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return None
    return proxy
