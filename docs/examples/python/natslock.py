"""natslock over its Unix socket, with the standard library alone. Copy this file."""

import json
import os
import socket
from contextlib import contextmanager

ANSWER_WITHIN = 6  # seconds beyond a request's own waiting time; the sidecar promises 5


class Refused(Exception):
    """A reply other than success: a definite no, or an error."""

    def __init__(self, reply):
        why = reply["error"]["message"] if "error" in reply else reply.get("reason", reply.get("state"))
        super().__init__(f"{why} ({reply['ended']})" if "ended" in reply else why)
        self.reply = reply


class Sidecar:
    """A connection, for one request at a time. After an OSError, close it."""

    def __init__(self):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(os.environ["NATSLOCK_SOCKET"])
        self._lines = self._socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()

    def call(self, op, on_event=lambda event: None, **fields):
        """Returns the reply if it is a success, and raises Refused if not."""
        delays_ms = (fields.get("max_attempts", 1) - 1) * fields.get("attempt_delay_ms", 1000)
        self._socket.settimeout((fields.get("wait_ms", 0) + delays_ms) / 1000 + ANSWER_WITHIN)
        self._socket.sendall(json.dumps({"op": op, **fields}).encode() + b"\n")
        for message in map(json.loads, self._lines):
            if "result" not in message:
                on_event(message)
            elif message["result"] == "success":
                return message
            else:
                raise Refused(message)
        raise ConnectionError("the sidecar closed the connection")


class Held:
    """A grant: its fencing token, and how the last holder ended, where that is known."""

    def __init__(self, sidecar, grant):
        self.token, self.previous = grant["token"], grant.get("previous")
        self._sidecar, self._name = sidecar, {"key": grant["key"], "lease": grant["lease"]}

    def check(self):
        """Raises unless the lock is held. Returns for how many seconds, from this call's start, it cannot expire."""
        return self._sidecar.call("renew", **self._name)["remaining_ms"] / 1000


@contextmanager
def lock(key, **fields):
    """Holds key for a with block. The sidecar renews it, and unlocks it if this process dies.

    Nothing interrupts the block if the lock is lost: call check() before each step, and fence writes
    with the token. A block that raises only closes the connection, so the next holder is told
    `disconnected`, and knows that the work may be half done.
    """
    with Sidecar() as sidecar:
        grant = sidecar.call("lock", key=key, bind=True, **fields)
        yield Held(sidecar, grant)
        sidecar.call("unlock", key=key, lease=grant["lease"])
