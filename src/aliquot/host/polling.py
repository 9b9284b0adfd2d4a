"""Waits on the event loop for a thread or a process that may never end."""

import asyncio
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from aliquot.host.worker import DYING_SECONDS, Worker
from aliquot.model.errors import UnavailableError

_POLL_SECONDS = 0.02

T = TypeVar("T")


async def comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    """A wait in the loop's executor could not be cancelled, and would hold up our exit."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True


async def call_once(worker: Worker, function: Callable[..., T], *arguments: object) -> T:
    """Returns only once the worker has ended, and so has left the card."""
    try:
        worker.send(function, *arguments)
        worker.send(sys.exit)
        if not await comes_true(worker.has_ended, worker.seconds):
            raise UnavailableError(worker.if_hung)
        return cast(T, worker.receive())
    finally:
        worker.close()
        await comes_true(worker.has_ended, DYING_SECONDS)


async def ask(worker: Worker, function: Callable[..., object], *arguments: object) -> Any:
    """It waits for as long as the call takes. A worker that gives no answer is closed."""
    loop, answered = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(worker.fileno(), answered.set)
        try:
            worker.send(function, *arguments)
            await answered.wait()
        finally:
            loop.remove_reader(worker.fileno())
        return worker.receive()
    except BaseException:
        worker.close()
        raise
