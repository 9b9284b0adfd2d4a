"""What every change does: show a difference, write it, and wait for its effect.

A change keeps nothing but what it has written to the cluster, so running it again resumes it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from aliquot.kube.client import ApiError, Client
from aliquot.model.errors import AliquotError
from aliquot.probes.pod_log import Tell
from aliquot.tools.operator.edits import Edit
from aliquot.tools.render.text import Report, first_few

Outcome = Literal["done", "planned", "rolled-back", "unfinished"]
Pending = Callable[[], Awaitable[list[str]]]

SHORTEST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 5.0
LEAST_SECONDS_TO_UNDO = 120


class StalledError(AliquotError):
    """The cluster did not do what it was waited for."""


@dataclass
class Change:
    client: Client
    dry_run: bool
    patience_seconds: float
    show: Callable[[list[Report]], None]
    tell: Tell
    _differences: list[Report] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self._notes.append(text)
        self.tell(f"note: {text}")

    def turn_back(self, why: str) -> None:
        """A time-out that was too short for the change must not also cut short its undoing."""
        self.patience_seconds = max(self.patience_seconds, LEAST_SECONDS_TO_UNDO)
        self.tell(why)

    async def write(self, edits: Iterable[Edit]) -> None:
        """The API server tries them all first, so that a missing permission changes nothing."""
        needed = [edit for edit in edits if any(edit.differences())]
        for edit in needed:
            await edit.apply(self.client, dry_run=True)
        for edit in needed:
            differences = list(edit.differences())
            self.show(differences)
            self._differences += differences
            if not self.dry_run:
                await edit.apply(self.client, dry_run=False)

    async def wait(self, pending: Pending) -> None:
        """Until nothing is pending. Patience starts anew with each line that is new, or gone."""
        seen: set[frozenset[str]] = set()
        lines: list[str] = []
        progress_at, pause = time.monotonic(), SHORTEST_PAUSE_SECONDS
        while not self.dry_run:
            earlier, lines = set(lines), await _through_outages(pending)
            if not lines:
                return
            for line in lines:
                if line not in earlier:
                    self.tell(f"waiting: {line}")
            if frozenset(lines) not in seen:
                seen.add(frozenset(lines))
                progress_at, pause = time.monotonic(), SHORTEST_PAUSE_SECONDS
            left = progress_at + self.patience_seconds - time.monotonic()
            if left <= 0:
                why = first_few(lines, separator="; ", last="; ")
                raise StalledError(f"no progress in {self.patience_seconds:g} s: {why}")
            await asyncio.sleep(min(pause, left))
            pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)

    def report(self, outcome: Outcome = "done", reason: str = "") -> Report:
        return {
            "outcome": "planned" if self.dry_run else outcome,
            "reason": reason,
            "changes": self._differences,
            "notes": self._notes,
        }


async def _through_outages(pending: Pending) -> list[str]:
    try:
        return await pending()
    except ApiError as error:
        if error.had_no_effect and error.status != 429:
            raise
        return [str(error)]
