"""Sends one request, and again where that is safe, until it has a definite answer."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from ._clock import MAX_SLEEP, millis, now
from ._errors import Closed, InvalidRequest, NatslockError, Overloaded, Unavailable, error_of
from ._runtime import Runtime
from ._wire import (
    DEFAULT_ATTEMPT_DELAY_MS,
    MAX_REQUEST_BYTES,
    REPLY_TIMEOUT,
    Broken,
    Reply,
    Request,
    Transport,
    patience,
)

FIRST_PAUSE = 0.005  # between tries; it doubles
MAX_PAUSE = 0.25
_MAX_OPEN_COPIES = 16
_WAITING_AFTER = 0.25  # over HTTP, how long a lock goes unanswered before the client asks whom it waits for


class Session:
    """What all the calls of one client share."""

    def __init__(self, transport: Transport, new_runtime: Callable[[], Runtime], retry: float) -> None:
        self.transport, self.retry = transport, retry
        self._new_runtime = new_runtime
        self.runtime = new_runtime()
        self.reached = False  # a sidecar has answered, so a request waits for it to come back
        self.closed = False
        self.on_close: set[Callable[[], None]] = set()
        self.taking: set[object] = set()  # the calls that may still have to give up a lock
        _sessions.add(self)

    def forget_parent(self) -> None:
        self.transport.forget()
        self.runtime, self.on_close, self.taking = self._new_runtime(), set(), set()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in _sessions:
        session.forget_parent()


os.register_at_fork(after_in_child=_after_fork)


@dataclass(eq=False)
class Copy:
    """One sending of a request."""

    op: str
    sent: float
    drop: Callable[[], None] = lambda: None


@dataclass
class Delivery:
    copy: Copy | None
    message: Reply | Broken | NatslockError


@dataclass
class Answer:
    reply: Reply
    sent: float

    def valid_until(self) -> float:
        """Counts from the send, as the reply may have been delayed. The sidecar's clock may have run fast in a long wait."""
        return min(self.sent + self.reply.get("waited_ms", 0) / 1000, now()) + self.reply.get("remaining_ms", 0) / 1000


class Call:
    def __init__(self, session: Session, request: Request, on_waiting: Callable[[Reply], object] | None = None) -> None:
        self._session, self._request, self._on_waiting = session, request, on_waiting
        self.mailbox = session.runtime.mailbox(Delivery)
        self._copies: list[Copy] = []
        self._began = now()
        # A second copy of such a request would count as the newest, and so would one that was held back for long.
        self._supersedes = bool(request.get("supersede")) and not request.get("ticket")
        waits = session.reached and not self._supersedes
        self.retry_by = self._began + session.retry + (patience(request) if waits else 0)
        self.give_up_by = math.inf
        self.resend_after = math.inf  # for a renewal, which cannot wait long on a connection that may be dead
        self.survives_close = False
        self.in_doubt = False  # a copy that was closed may have taken effect

    def may_have_landed(self) -> bool:
        return self.in_doubt or bool(self._copies)

    def interrupt(self, error: NatslockError) -> None:
        self.mailbox.put(Delivery(None, error))

    def close(self) -> None:
        while self._copies:
            self._copies.pop().drop()

    async def run(self) -> Answer:
        """Returns a success, and leaves its copy open, since events may follow. Any other answer is raised."""
        if sum(len(value) for value in self._request.values() if isinstance(value, str)) > MAX_REQUEST_BYTES // 12:
            raise InvalidRequest("a text in the request is far too long")  # the sidecar's refusal would have no id

        def closed() -> None:
            self.interrupt(Closed("the lock client was closed"))

        if not self.survives_close:
            self._session.on_close.add(closed)
        try:
            pause = FIRST_PAUSE
            while True:
                if self._session.closed and not self.survives_close:
                    raise Closed("the lock client was closed")
                outcome = await self._try()
                if isinstance(outcome, Answer):
                    return outcome
                error, unsent = outcome
                if not self._may_retry(error, unsent):
                    raise error
                await self._session.runtime.sleep(min(pause, self.resend_after))
                pause = min(2 * pause, MAX_PAUSE)
        finally:
            self._session.on_close.discard(closed)

    def _send(self, request: Request) -> Copy:
        if len(self._copies) == _MAX_OPEN_COPIES:
            self._copies.pop(1).drop()  # the first has the best place in the queue
        copy, put = Copy(request["op"], now()), self.mailbox.put
        self._copies.append(copy)
        copy.drop = self._session.transport.send(request, lambda message: put(Delivery(copy, message)))
        return copy

    def _remaining(self) -> Request:
        """Returns the request with what is left of its wait or its attempts. A ticket's wait is one of its terms, and stays."""
        request, passed_ms = self._request.copy(), millis(now() - self._began) - 1
        if request.get("wait_ms", 0) > 0 and not request.get("ticket"):
            request["wait_ms"] = max(request["wait_ms"] - passed_ms, 1)  # a priority is valid only with a wait
        delay_ms = request.get("attempt_delay_ms", DEFAULT_ATTEMPT_DELAY_MS)
        if request.get("max_attempts", 1) > 1 and delay_ms > 0:
            request["max_attempts"] = max(request["max_attempts"] - max(passed_ms, 0) // delay_ms, 1)
        return request

    async def _try(self) -> Answer | tuple[NatslockError, bool]:
        """Returns a success, or an error and whether the request is known to be unsent."""
        request = self._remaining()
        sent = self._send(request).sent
        answer_by = min(sent + min(patience(request) + REPLY_TIMEOUT, self.resend_after), self.give_up_by)
        ask_at = sent + _WAITING_AFTER if self._on_waiting and not self._session.transport.has_events else math.inf
        while True:
            delivery = await self.mailbox.take(min(max(min(answer_by, ask_at) - now(), 0), MAX_SLEEP))
            if delivery is None:
                if now() >= answer_by:
                    return Unavailable("the sidecar did not answer in time"), False
                if now() >= ask_at:
                    ask_at = math.inf
                    self._send({"op": "status", "key": request["key"]})
            elif outcome := self._receive(delivery):
                return outcome

    def _receive(self, delivery: Delivery) -> Answer | tuple[NatslockError, bool] | None:
        copy, message = delivery.copy, delivery.message
        if isinstance(message, NatslockError):
            raise message
        if copy is None or copy not in self._copies:
            return None
        is_own = copy.op == self._request["op"]
        if isinstance(message, Broken):
            error, unsent = Unavailable(message.why), message.unsent
            return self._failed(copy, error, unsent) if is_own else None
        self._session.reached = True
        if not is_own or "result" not in message:
            if self._on_waiting and "holders" in message:
                self._on_waiting(message)
            return None
        return Answer(message, copy.sent) if message["result"] == "success" else self._failed(copy, error_of(message), False)

    def _failed(self, copy: Copy, error: NatslockError, unsent: bool) -> tuple[NatslockError, bool]:
        self._copies.remove(copy)
        copy.drop()
        self.in_doubt = self.in_doubt or (isinstance(error, Unavailable) and not unsent)
        return error, unsent

    def _may_retry(self, error: NatslockError, unsent: bool) -> bool:
        if now() >= min(self.retry_by, self.give_up_by) or error.field or not isinstance(error, Unavailable | Overloaded):
            return False
        # A second removal without a lease could remove the next holder, and a second cancel of all, newer tickets.
        request = self._request
        removes_any = (
            request["op"] == "force_unlock" or "all" in request or (request["op"] == "unlock" and "lease" not in request)
        )
        return unsent or (not self._supersedes and (isinstance(error, Overloaded) or not removes_any))


async def ask(session: Session, request: Request) -> Answer:
    call = Call(session, request)
    try:
        return await call.run()
    finally:
        call.close()
