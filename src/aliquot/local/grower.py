"""`run --grow-to`: the keeper answers its own slice's asks, from the card's free memory."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from aliquot.enforce.guard.guard import CardState
from aliquot.enforce.limiter.live_page import answer_ask, change_live
from aliquot.enforce.limiter.reserved import reserved_mib
from aliquot.enforce.limiter.slice_folder import UsageReader
from aliquot.gpu.observer import Reading
from aliquot.local.owners import owner_of, size_mib
from aliquot.local.reservations import CardRoom
from aliquot.model.errors import FormatError
from aliquot.model.grant import PARKS, GrantedGpu
from aliquot.model.growth import RecentUse, ample_mib

USE_SECONDS = 2.0  # longer than a reading is reused


class LocalGrower:
    """After `announce`, only the guard's thread uses it. So no look comes between two steps."""

    def __init__(
        self,
        folder: str,
        granted: GrantedGpu,
        grow_to_mib: int,
        turn: Callable[[], AbstractContextManager[None]],
        room: CardRoom,
    ) -> None:
        """`turn` keeps other commands on the card from growing meanwhile."""
        self.guarded_mib = self._size_mib = self._floor_mib = granted.memory_mib
        self._folder, self._uuid = folder, granted.uuid
        self._offered_mib = self._grow_to_mib = grow_to_mib
        self._turn, self._card_room = turn, room
        self._parks = granted.flags & PARKS
        self._answered = 0
        self._recent = RecentUse()
        self._weighed_at = 0.0
        self._reading = Reading()

    def announce(self) -> None:
        self._offer(self._grow_to_mib)

    def answer(self, read: Callable[[str], Reading]) -> None:
        """A no leaves it at the room that there was, until a later look finds more."""
        with suppress(OSError, FormatError), UsageReader(self._folder) as usage:
            ask = usage.read_ask()
            if ask.number == self._answered or self._card_room.is_anyone_waking():
                return
            with self._turn():
                room_mib, slices = self._room(read(self._uuid))
                most_mib = min(self._grow_to_mib, room_mib)
                if self._size_mib < ask.needed_mib <= most_mib:
                    wanted_mib = ask.wanted_mib(most_mib)
                    self._resize(ample_mib(self._size_mib, wanted_mib, most_mib, room_mib, slices))
            self._answered = ask.number
            self._offer(self._grow_to_mib if ask.needed_mib <= self._size_mib else most_mib)

    def review(self, state: CardState, now: float) -> None:
        """After each look."""
        is_due, is_news = now - self._weighed_at >= USE_SECONDS, state.reading != self._reading
        self._weighed_at, self._reading = now if is_due else self._weighed_at, state.reading
        with suppress(OSError, FormatError):
            if self._offered_mib < self._grow_to_mib and (is_due or is_news):
                self._offer(min(self._grow_to_mib, self._room(state.reading)[0]))
            if self.guarded_mib > self._floor_mib and is_due:
                self._shrink_back(state, now)

    def _shrink_back(self, state: CardState, now: float) -> None:
        """The guard follows at the next turn, by figures from after the limiter's size fell."""
        own, used_mib = state.tenants[0], None
        if own.has_limiter and not state.blind:
            used_mib = max(own.used_mib, reserved_mib(self._folder))
            self.guarded_mib = max(self._size_mib, min(self.guarded_mib, used_mib))
        enough_mib = self._recent.enough_mib(used_mib, self._size_mib, self._floor_mib, now)
        if enough_mib < self._size_mib:
            self._resize(enough_mib)

    def _resize(self, mib: int) -> None:
        self.guarded_mib, self._size_mib = max(self.guarded_mib, mib), mib
        with suppress(OSError):
            if not self._parks:  # Otherwise its parker does this.
                self._card_room.reserve(mib, parks=False)
        change_live(self._folder, 0, memory_mib=mib)

    def _offer(self, mib: int) -> None:
        self._offered_mib = max(self._size_mib, mib)
        answer_ask(self._folder, self._offered_mib, self._answered)

    def _room(self, reading: Reading) -> tuple[int, int]:
        """The most that it could have, and how many slices are on the card.

        What other slices have and do not use is theirs, as far as their commands can be seen.
        """
        used: Counter[str] = Counter()
        for pid, mib in reading.processes.items():
            with suppress(OSError):
                used[owner_of(pid).folder] += mib
        own_mib = used.pop(self._folder, 0)
        unused = [max(0, size_mib(f, self._uuid) - mib) for f, mib in used.items() if f]
        return reading.free_mib + own_mib - sum(unused), len(unused) + 1
