"""What a slice's gate says of its calls. It is the tenant's word, which harms only itself."""

from contextlib import suppress
from pathlib import Path

from aliquot.enforce.limiter.slice_folder import UsageReader
from aliquot.model import usage
from aliquot.model.errors import FormatError

# A call that waits says so every few milliseconds. After this, it has gone.
WISH_SECONDS = 1.0


class Activity:
    def __init__(self, folder: Path, now: float) -> None:
        self.active_at = now
        self.wished_at: float | None = None
        self._folder = folder
        self._usage: UsageReader | None = None
        self._counters: tuple[int, ...] | None = None
        self._last_wish_at = now

    def look(self, now: float) -> None:
        with suppress(OSError, FormatError):
            if not (self._usage and self._usage.is_current()):  # A restart can replace its files.
                self.close()
                self._usage = UsageReader(self._folder)
            calls, wishes = counters = self._usage.read_counters()
            old_calls, old_wishes = self._counters or counters
            self._counters = counters
            if calls != old_calls:
                self.active_at = now
            if wishes != old_wishes:
                self.wish(now)
        if now - self._last_wish_at > WISH_SECONDS:
            self.wished_at = None

    def wish(self, now: float) -> None:
        self._last_wish_at = now
        if self.wished_at is None:
            self.wished_at = now

    def close(self) -> None:
        if self._usage:
            self._usage.close()
        self._usage = None


def has_calls_under_way(folder: Path) -> bool:
    """A tenant's locks can make this slow."""
    with UsageReader(folder) as reader:
        slots = usage.gate_slots(reader.read())
        return any(calls and reader.is_alive(slot) for slot, calls, _ in slots)
