"""The Unix socket: one connection, on which replies are matched to requests by their ids."""

import itertools
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from ._runtime import start_thread
from ._wire import Broken, Reply, Request, decode, encode

_MAX_UNWRITTEN_BYTES = 16 << 20
_MAX_REPLY_BYTES = 256 << 20  # far above a full page of list
_READ_BYTES = 64 << 10

Deliver = Callable[[Reply | Broken], None]


class _Connection:
    """The client never closes it for being slow, because that would unlock its bound locks."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self.open: dict[int, Deliver] = {}
        self.broken = False
        self._mutex = threading.Lock()
        self._unwritten = b""
        start_thread(self._read)

    def send(self, request_id: int, line: bytes, deliver: Deliver) -> bool:
        """Returns False if nothing was sent. A thread writes what the socket has no room for."""
        with self._mutex:
            if self.broken or len(self._unwritten) > _MAX_UNWRITTEN_BYTES:
                return False
            self.open[request_id] = deliver
            if self._unwritten:
                self._unwritten += line
                return True
            try:
                self._unwritten = line[self.sock.send(line, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                self._unwritten = line
            except OSError:
                del self.open[request_id]
                return False
            if self._unwritten:
                start_thread(self._write_rest)
        return True

    def _write_rest(self) -> None:
        with suppress(OSError):  # the reader tells the callers
            while True:
                written = self.sock.send(self._unwritten[:_READ_BYTES])
                with self._mutex:
                    self._unwritten = self._unwritten[written:]
                    if not self._unwritten:
                        return

    def _read(self) -> None:
        why, rest = "the connection to the sidecar ended", b""
        with suppress(OSError):
            while len(rest) < _MAX_REPLY_BYTES and (data := self.sock.recv(_READ_BYTES)):
                *lines, rest = (rest + data).split(b"\n")
                for reply in filter(None, map(decode, lines)):
                    if "id" not in reply:  # the sidecar says why it is about to hang up
                        why = reply.get("error", {}).get("message", why)
                    elif deliver := self.open.get(reply["id"]):
                        deliver(reply)
        with self._mutex:
            self.broken = True
            self.sock.close()
        for deliver in self.open.copy().values():
            deliver(Broken(why))


class SocketTransport:
    has_events = True

    def __init__(self, path: str) -> None:
        self._path = path
        self._ids = itertools.count(1)
        self._mutex = threading.Lock()
        self._connection: _Connection | None = None

    def connect(self) -> _Connection | Broken:
        with self._mutex:
            if self._connection and not self._connection.broken:
                return self._connection
            sock = socket.socket(socket.AF_UNIX)
            try:
                sock.setblocking(False)  # a frozen sidecar with a full backlog must not block the caller
                sock.connect(self._path)
                sock.setblocking(True)
            except OSError as error:
                sock.close()
                return Broken(self._explain(error), unsent=True)
            self._connection = _Connection(sock)
            return self._connection

    def _explain(self, error: OSError) -> str:
        if isinstance(error, PermissionError):
            return f"you may not connect to the sidecar's socket {self._path}; join the group that owns it"
        return (
            f"no sidecar answers on {self._path} ({error.strerror or error}); "
            "start one with `natslock serve`, or point to one with NATSLOCK_SOCKET or NATSLOCK_URL"
        )

    def send(self, request: Request, deliver: Deliver) -> Callable[[], None]:
        request_id = next(self._ids)
        line = b'%s,"id":%d}\n' % (encode(request)[:-1], request_id)
        connection = self.connect()
        if isinstance(connection, Broken):
            deliver(connection)
            return lambda: None
        if not connection.send(request_id, line, deliver):
            deliver(Broken("the sidecar does not read from its socket", unsent=True))

        def drop() -> None:
            connection.open.pop(request_id, None)

        return drop

    def close(self) -> None:
        if self._connection:
            with suppress(OSError):
                self._connection.sock.shutdown(socket.SHUT_RDWR)

    def forget(self) -> None:
        if self._connection:
            close_in_child(self._connection.sock)
            self._connection.open.clear()
        self._connection, self._mutex = None, threading.Lock()


def close_in_child(sock: socket.socket) -> None:
    """Closes this process's descriptor alone. A shutdown would end the connection for the parent too."""
    with suppress(OSError):
        os.close(sock.detach())
