"""The way to the driver's checkpoint calls, which can hang their caller."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar, cast

from aliquot.gpu.checkpoint import Checkpoints
from aliquot.gpu.environment import PIPE_VARIABLE
from aliquot.gpu.nvml import link_libraries
from aliquot.host.polling import ask
from aliquot.host.worker import Worker
from aliquot.model.errors import UnavailableError

T = TypeVar("T")

KEPT_WORKERS = 2  # so that a wake need not wait for a park
_ENDING_SECONDS = 1.0


class Driver(Protocol):
    async def call(self, method: Callable[..., T], *arguments: object) -> T:
        """`method` is one of Checkpoints'. Raises UnavailableError if its outcome is not known."""


class Workers:
    """Long-lived children. One that hangs is left alone, and another is started beside it."""

    def __init__(self, driver_root: Path, environment: Callable[[], Mapping[str, str]]) -> None:
        self._root = str(driver_root)
        self._environment = environment
        self._libraries: tempfile.TemporaryDirectory[str] | None = None
        self._idle: list[Worker] = []
        self._warming: asyncio.Task[None] | None = None

    def keep_warm(self, is_needed: bool) -> None:
        if not is_needed:
            self.close()
        elif not self._warming:
            self._warming = asyncio.create_task(self._warm_up())

    async def _warm_up(self) -> None:
        with suppress(UnavailableError, OSError):  # The first call will say why.
            while len(self._idle) < KEPT_WORKERS:
                self._keep(await self._start())

    async def call(self, method: Callable[..., T], *arguments: object) -> T:
        worker = self._idle.pop() if self._idle else await self._start()
        answer = await ask(worker, method, *arguments)
        self._keep(worker)
        return cast(T, answer)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if self._warming:
            self._warming.cancel()
        if self._libraries:
            self._libraries.cleanup()
        self._warming = self._libraries = None

    async def _start(self) -> Worker:
        self._libraries = self._libraries or tempfile.TemporaryDirectory()
        link_libraries(self._root, self._libraries.name)
        own = {"LD_LIBRARY_PATH": self._libraries.name, PIPE_VARIABLE: os.devnull}
        environment = {**self._environment(), **own}
        worker = Worker("the process that calls the driver", _ENDING_SECONDS, environment)
        await ask(worker, Checkpoints, self._root)
        return worker

    def _keep(self, worker: Worker) -> None:
        if len(self._idle) < KEPT_WORKERS:
            self._idle.append(worker)
        else:
            worker.close()
