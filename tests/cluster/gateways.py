"""Proxies on loopback, which lead to one port whatever they are asked for."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

from sandbox.process import LOOPBACK


@contextmanager
def tunnel(port, greet, tls_pair=None):
    """`greet(handler)` speaks the proxy's protocol, and returns whether to let the client pass."""

    class Tunnel(socketserver.StreamRequestHandler):
        def setup(self):
            if tls_pair:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*tls_pair)
                self.request = context.wrap_socket(self.request, server_side=True)
            super().setup()

        def handle(self):
            with suppress(OSError), socket.create_connection((LOOPBACK, port)) as far:
                other = {far: self.request, self.request: far}
                if greet(self):
                    while chunk := (ready := select.select(other, [], [])[0][0]).recv(65536):
                        other[ready].sendall(chunk)

    with socketserver.ThreadingTCPServer((LOOPBACK, 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"{LOOPBACK}:{server.server_address[1]}"
        server.shutdown()


def http_connect(heads):
    def greet(handler):
        heads.append(b"".join(iter(handler.rfile.readline, b"\r\n")).decode())
        return handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    return greet


def socks5(login, host):
    """Demands this user and password, and that it is given the `host` name to resolve."""

    def greet(handler):
        read, write = handler.rfile.read, handler.wfile.write
        read(read(2)[1])
        write(b"\5\2")
        if (read(read(2)[1]), read(read(1)[0])) != login:
            return False
        write(b"\1\0")
        if read(4) != b"\5\1\0\3" or read(read(1)[0]) != host:
            return False
        return read(2) and write(b"\5\0\0\1" + bytes(6))

    return greet
