"""natslock over its Unix socket, with the standard library of Python 3.11 alone. Copy this file."""

import json
import logging
import os
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self, TypedDict, Unpack

ANSWER_WITHIN = 6  # seconds beyond a request's own waiting time; the sidecar promises 5

log = logging.getLogger(__name__)


class Fields(TypedDict, total=False):
    """The fields of a lock request, beside its key."""

    lease: str
    owner: str
    note: str
    ttl_ms: int
    max_duration_ms: int
    min_hold_ms: int
    wait_ms: int
    max_attempts: int
    attempt_delay_ms: int
    mode: str
    slots: int
    bind: bool
    events: bool


class Request(Fields, total=False):
    """The fields of any request that these examples send."""

    key: str
    token: int
    unused: bool


class Error(TypedDict, total=False):
    code: str
    field: str
    message: str


class Holder(TypedDict, total=False):
    owner: str
    ended: str


class Message(TypedDict, total=False):
    """The fields of a reply or an event that these examples read."""

    result: str
    state: str
    reason: str
    ended: str
    error: Error
    key: str
    lease: str
    token: int
    remaining_ms: int
    attempts: int
    previous: Holder
    holders: list[Holder]


OnEvent = Callable[[Message], None]


class Refused(Exception):
    """A reply other than success: a definite no, or an error."""

    def __init__(self, reply: Message) -> None:
        why = reply["error"]["message"] if "error" in reply else reply.get("reason", reply.get("state"))
        super().__init__(f"{why} ({reply['ended']})" if "ended" in reply else why)
        self.reply, self.error = reply, reply.get("error", Error())


class Sidecar:
    """A connection, for one request at a time. After an OSError, close it."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(os.environ["NATSLOCK_SOCKET"])
        self._lines = self._socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.close()
        self._socket.close()

    def call(self, op: str, on_event: OnEvent | None = None, **fields: Unpack[Request]) -> Message:
        """Returns the reply if it is a success, and raises Refused if not."""
        delays_ms = (fields.get("max_attempts", 1) - 1) * fields.get("attempt_delay_ms", 1000)
        self._socket.settimeout((fields.get("wait_ms", 0) + delays_ms) / 1000 + ANSWER_WITHIN)
        self._socket.sendall(json.dumps({"op": op, **fields}).encode() + b"\n")
        for line in self._lines:
            message: Message = json.loads(line)
            if message.get("result") == "success":
                return message
            if "result" in message:
                raise Refused(message)
            if on_event:
                on_event(message)
        raise ConnectionError("the sidecar closed the connection")

    def acquire(self, key: str, on_event: OnEvent | None = None, **fields: Unpack[Fields]) -> Message:
        """Returns a grant. If it raises without a definite answer, it first withdraws the request."""
        withdraw = _cancel if "lease" in fields else _unlock_unused
        lease = fields.setdefault("lease", uuid.uuid4().hex)
        try:
            return self.call("lock", on_event, key=key, **fields)
        except BaseException as error:  # KeyboardInterrupt too
            if not isinstance(error, Refused) or error.error.get("code") == "unavailable":
                withdraw(key, lease)
            raise


def _unlock_unused(key: str, lease: str) -> None:
    """Withdraws a lease that only one call knows. If this fails, the lease runs out."""
    with suppress(OSError, Refused), Sidecar() as sidecar:
        try:
            sidecar.call("unlock", key=key, lease=lease, unused=True)
        except Refused as refusal:
            if refusal.error.get("field") == "unused":  # an older sidecar
                sidecar.call("unlock", key=key, lease=lease)


def _cancel(key: str, lease: str) -> None:
    """Ends the waits of the caller's own lease. An unlock could end the grant of a retry that shares it."""
    with suppress(OSError, Refused), Sidecar() as sidecar:
        if not sidecar.call("cancel", key=key, lease=lease).get("holders"):
            return
    log.warning("the lease may still hold %s, until it is unlocked or ends", key)


class Held:
    """A grant: its fencing token, and how the last holder ended, where that is known."""

    def __init__(self, sidecar: Sidecar, grant: Message) -> None:
        self.token, self.previous = grant["token"], grant.get("previous")
        self._sidecar, self._key, self._lease = sidecar, grant["key"], grant["lease"]

    def check(self) -> float:
        """Raises unless the lock is held. Returns for how many seconds, from this call's start, it cannot expire."""
        return self._sidecar.call("renew", key=self._key, lease=self._lease)["remaining_ms"] / 1000


@contextmanager
def lock(key: str, **fields: Unpack[Fields]) -> Iterator[Held]:
    """Holds key for a with block. The sidecar renews it, and unlocks it if this process dies.

    Nothing interrupts the block if the lock is lost: call check() before each step, and fence writes
    with the token. A block that raises only closes the connection, so the next holder is told
    `disconnected`, and knows that the work may be half done.

    Closing ends the grant for all who share its lease. For a lease that a retry shares, use Sidecar.acquire.
    """
    fields["bind"] = True
    with Sidecar() as sidecar:
        grant = sidecar.acquire(key, **fields)
        yield Held(sidecar, grant)
        sidecar.call("unlock", key=key, lease=grant["lease"])
