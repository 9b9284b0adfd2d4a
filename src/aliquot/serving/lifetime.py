"""Starting and stopping a server."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from aliquot.serving.logs import start_logging

log = logging.getLogger(__name__)

Job = Coroutine[Any, Any, None]


class StartAfresh(Exception):
    """Only a new process is rid of a driver's library, and of the files that it has opened."""


def serve(main: Callable[[], Job]) -> None:
    """Runs `main` until SIGTERM or SIGINT cancels it."""
    start_logging()
    gc.freeze()  # Or each full collection would walk through everything that was imported.
    try:
        uvloop.run(_until_stopped(main))
    except StartAfresh as reason:
        log.info("starting afresh: %s", reason)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


async def _until_stopped(main: Callable[[], Job]) -> None:
    task = asyncio.create_task(main())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    log.info("stopped")


async def run_together(*jobs: Job) -> None:
    """A server with one job dead must not look alive, so the first failure ends them all."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as failures:
        first: Exception = failures
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from None


async def end_if_stuck(seconds: float) -> None:
    """Ends the process, with every thread's stack, once the event loop has stood for that long."""
    try:
        while True:
            faulthandler.dump_traceback_later(seconds, exit=True)
            await asyncio.sleep(seconds / 10)
    finally:
        faulthandler.cancel_dump_traceback_later()


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> None:
    """Clears the event for the next round."""
    await asyncio.sleep(0)  # Other jobs get a turn, also if the event is set already.
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
        event.clear()
