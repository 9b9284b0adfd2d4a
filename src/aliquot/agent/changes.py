"""How the agent's parts wake each other. A part that wakes reads what it needs afresh."""

import asyncio
from collections.abc import Awaitable, Callable

from aliquot.serving.lifetime import wait_at_most


class Changes:
    def __init__(self) -> None:
        self._waiting: list[asyncio.Event] = []

    def notify(self, *_: object) -> None:
        for changed in self._waiting:
            changed.set()

    async def reconcile(self, step: Callable[[], Awaitable[float | None]]) -> None:
        """Runs `step` now and after each change, or after the seconds that it returns."""
        self._waiting.append(changed := asyncio.Event())
        while True:
            await wait_at_most(await step(), changed)
