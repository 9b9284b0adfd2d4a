"""How the agent's parts wake each other. A part that wakes reads what it needs afresh."""

import asyncio


class Changes:
    def __init__(self) -> None:
        self._subscribers: list[asyncio.Event] = []

    def subscribe(self) -> asyncio.Event:
        """It is set at once, for what has changed before."""
        self._subscribers.append(changed := asyncio.Event())
        changed.set()
        return changed

    def notify(self, *_: object) -> None:
        for changed in self._subscribers:
            changed.set()
