"""The asyncio client.

async with natslock.aio.connect() as locks, locks.lock("orders/42", wait=30) as held:
    await save(order, fencing_token=held.token)
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import ssl
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from ._answers import Grant
from ._call import Session
from ._clock import Duration, seconds
from ._find import find
from ._held import HeldBase, Lock, describe_failure
from ._operations import Operations, campaign_options
from ._options import HoldOptions, LockOptions, check_names
from ._runtime import EventLoop

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Client", "Held", "connect"]

P = ParamSpec("P")
R = TypeVar("R")


class Held(HeldBase):
    """A lock that the event loop keeps renewed. If it is lost, the block is cancelled."""

    def __init__(self, session: Session, options: HoldOptions) -> None:
        self.lost = asyncio.Event()
        """Is set when the lock is lost."""
        self._on_lost = options.get("on_lost")
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        self._cancelled = False
        self._lock = Lock(session, options, self._signal_loss)

    def _signal_loss(self) -> None:
        # Not at once: the task itself may be running, as in check, and may leave the block before it next waits.
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._cancel_block)

    def _cancel_block(self) -> None:
        self.lost.set()
        if self._task:
            self._cancelled = self._task.cancel()
        if self._on_lost and self._lock.ended and inspect.isawaitable(result := self._on_lost(self._lock.ended)):
            self._lock.session.runtime.spawn(_discard(result))

    async def set_note(self, note: str) -> None:
        """Replaces the note, to report progress."""
        await self._lock.set_note(note)

    async def release(self, *, failed: str | None = None, unused: bool = False) -> None:
        """Unlocks before the end of the block. Raises LockLost if the lock had been lost."""
        self._task = None
        if loss := await self._lock.release(failed, unused):
            raise loss

    async def _leave(self, error: BaseException | None) -> None:
        task, self._task = self._task, None
        only_ours = self._cancelled
        if sys.version_info >= (3, 11) and self._cancelled and task:
            only_ours = task.uncancel() == 0
        ours = only_ours and isinstance(error, asyncio.CancelledError)
        loss = await self._lock.release(None if ours else describe_failure(error))
        if loss and (error is None or ours):
            raise loss


async def _discard(result: Awaitable[object]) -> None:
    await result


class Block:
    """A lock that is taken when an async with block is entered, or each time that a decorated coroutine is awaited."""

    def __init__(self, session: Session, options: HoldOptions, take: Callable[[Lock], Coroutine[None, None, None]]) -> None:
        self._session, self._options, self._take = session, options, take
        self._entered: list[tuple[object, Held]] = []  # with their tasks, as several may enter one block

    async def __aenter__(self) -> Held:
        held = Held(self._session, self._options)
        await self._take(held._lock)
        self._entered.append((asyncio.current_task(), held))
        return held

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # A block in a generator or a fixture may end in another task than it began.
        own = [i for i, (task, _) in enumerate(self._entered) if task is asyncio.current_task()]
        await self._entered.pop(own[-1] if own else -1)[1]._leave(error)

    def __call__(self, function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[None, None, R]]:
        @functools.wraps(function)
        async def locked(*args: P.args, **kwargs: P.kwargs) -> R:
            async with Block(self._session, self._options, self._take):
                return await function(*args, **kwargs)

        return locked


class Client(Operations):
    """Talks to one sidecar, and connects again when that restarts. Tasks may share it."""

    def __await__(self) -> Generator[None, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def lock(self, keys: str | Sequence[str], **options: Unpack[LockOptions]) -> Block:
        """Holds a key, or all of several, for an async with block or a decorated coroutine.

        Entering raises LockTimeout or Cancelled. If the lock is lost, the block is cancelled, and leaving it raises LockLost.
        If the block raises, the next holder is told so.
        """
        check_names(options, LockOptions.__optional_keys__)
        return Block(self._session, options, lambda lock: lock.take(keys, options))

    def hold(self, grant: Grant, *, ttl: Duration | None = None, **options: Unpack[HoldOptions]) -> Block:
        """Is lock for a grant from acquire or a ticket. Entering raises NotHeld if that has ended."""
        check_names(options, HoldOptions.__optional_keys__)
        return Block(self._session, options, lambda lock: lock.hold(grant, ttl))

    def campaign(self, key: str, address: str, **options: Unpack[LockOptions]) -> Block:
        """Is lock for a leader, whose address the others learn from observe."""
        return self.lock(key, **campaign_options(address, options))


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    url: str | None = None,
    token: str | None = None,
    tls: ssl.SSLContext | None = None,
    retry: Duration = 3,
) -> Client:
    """Is natslock.connect for asyncio. Await the client or enter it to connect now; otherwise its first request does."""
    return Client(Session(find(socket, url, token, tls), EventLoop, seconds(retry)))
