"""A TCP proxy that puts a server at a distance, and counts the round trips that a client waits for.

with Distance(server, 0.1) as far:  # Or in front of a FaultProxy. Clients use far.kubeconfig.
    ...
    far.round_trips, far.bytes_read

Bytes are delayed by half a round trip each way, and a new connection by one more round trip. TLS
and HTTP/2 pass through, so a handshake costs what it would, and parallel requests overlap.
"""

import asyncio
import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from sandbox.process import LOOPBACK, Port
from sandbox.proxy import FaultProxy
from sandbox.servers import ApiServer

_CHUNK = 1 << 18
_CHUNKS_UNDER_WAY = 64  # Then the sender has to wait, as for a full TCP window.

# Chunks, each with the time at which it arrives and the round trip that it belongs to.
_Wire = asyncio.Queue[tuple[float, int, bytes]]


@dataclass
class _Connection:
    ready_at: float  # When its TCP handshake ends.
    first_turn: int  # Of the bytes that follow that handshake.
    turn: int = 0  # Of the last bytes that have reached the server.


class Distance:
    """`round_trips` is the longest chain of exchanges, each sent after the last was answered.

    It is counted from the order of events, so time in which the client computes adds nothing.
    """

    def __init__(self, behind: ApiServer | FaultProxy, seconds: float) -> None:
        server = behind.server if isinstance(behind, FaultProxy) else behind
        self.seconds = seconds
        self.bytes_read = self.connections = 0
        self._answered = self._start = 0  # The latest turn that has ended, and that at `reset`.
        self._upstream = int(behind.url.rpartition(":")[2])
        self._port = Port()
        self._port.listen(socket.SOMAXCONN)
        self.url, self.folder = f"https://{self._port.address}", server.folder
        self.kubeconfig = server.kubeconfig_for({"token": server.token}, server=self.url)
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def round_trips(self) -> int:
        return self._answered - self._start

    def reset(self) -> None:
        """Counts from zero again."""
        self._start = self._answered
        self.bytes_read = self.connections = 0

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _now(self) -> float:
        return self._loop.time()

    async def _sleep_until(self, due: float) -> None:
        await asyncio.sleep(due - self._now())

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self) -> None:
        server = await asyncio.start_server(self._serve, sock=self._port, backlog=socket.SOMAXCONN)
        await self._closed.wait()
        server.close()

    async def _serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self.connections += 1
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = _Connection(self._now() + self.seconds, self._answered + 2)
        outward: _Wire = asyncio.Queue(_CHUNKS_UNDER_WAY)
        inward: _Wire = asyncio.Queue(_CHUNKS_UNDER_WAY)
        with suppress(OSError, asyncio.CancelledError), ExitStack() as stack:
            stack.callback(to_client.close)
            server, to_server = await asyncio.open_connection(LOOPBACK, self._upstream)
            stack.callback(to_server.close)
            coroutines = [
                self._send(client, outward, connection, from_client=True),
                self._send(server, inward, connection, from_client=False),
                self._deliver(outward, to_server, connection, from_client=True),
                self._deliver(inward, to_client, connection, from_client=False),
            ]
            tasks = [asyncio.create_task(it) for it in coroutines]
            for task in tasks:
                stack.callback(task.cancel)
            await asyncio.wait(tasks[2:], return_when=asyncio.FIRST_COMPLETED)

    async def _send(
        self, reader: asyncio.StreamReader, wire: _Wire, on: _Connection, *, from_client: bool
    ) -> None:
        while True:
            try:
                chunk = await reader.read(_CHUNK)
            except OSError:
                chunk = b""
            turn = max(on.first_turn, self._answered + 1) if from_client else on.turn
            await wire.put((max(self._now(), on.ready_at) + self.seconds / 2, turn, chunk))
            if not chunk:
                return

    async def _deliver(
        self, wire: _Wire, writer: asyncio.StreamWriter, on: _Connection, *, from_client: bool
    ) -> None:
        with suppress(OSError):
            while True:
                due, turn, chunk = await wire.get()
                await self._sleep_until(due)
                if not chunk:
                    return
                if from_client:
                    on.turn = turn
                else:
                    self._answered = max(self._answered, turn)
                    self.bytes_read += len(chunk)
                writer.write(chunk)
                await writer.drain()
