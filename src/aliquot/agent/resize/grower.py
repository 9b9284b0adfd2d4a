"""Carries one container's asks for more memory to `control`, and the answers back.

An ask is the tenant's own word. So it is capped, and the API writes that it causes are rationed.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from aliquot.enforce.limiter.live_page import answer_ask, read_live
from aliquot.enforce.limiter.slice_folder import UsageReader
from aliquot.model.growth import RecentUse, ample_mib
from aliquot.model.resize import Granted, Held
from aliquot.model.usage import Ask

# Each ask that goes to `control` runs up a debt of time, and one that is turned down adds more.
ASK_SECONDS = 0.5
REFUSAL_SECONDS = 2.5
CREDIT_SECONDS = 20.0
# Only `control` knows when a quota has room again, so its no holds for this long.
REFUSED_SECONDS = 3.0


class Room(NamedTuple):
    mib: int  # the most that its cards could give a container
    growers: int  # on those cards, itself included


class Grower:
    def __init__(self, folder: Path, grow_to_mib: int, held: Held, granted: Granted) -> None:
        """It goes on from what the pod's annotations say."""
        self.wants_mib, self.asked = held.wants_mib, max(held.asked, granted.answered)
        self._folder = folder
        self._grow_to_mib = grow_to_mib
        self._usage: UsageReader | None = None
        self._seen: Ask | None = None
        self._recent = RecentUse()
        self._paid_up_at = 0.0
        self._refused_mib, self._refused_until = 0, 0.0
        self._wanted_before = 0
        self._is_with_control = self.asked > granted.answered
        self._is_held_back = False
        self._page: tuple[int, int] | None = None  # what it may ask for, and the last answer

    def has_news(self) -> bool:
        return self._is_held_back or bool(self._usage and self._usage.read_ask() != self._seen)

    def follow(self, granted: Granted | None, room: Callable[[], Room], now: float) -> None:
        """`granted` is None while the latest one is not in force."""
        self._is_held_back = False
        if not (self._usage and self._usage.is_current()):  # A restart can replace its files.
            self.close()
            self._usage, self._page = UsageReader(self._folder), None
        ask = self._seen = self._usage.read_ask()
        if granted is None or granted.answered < self.asked:
            return
        size_mib = granted.size.memory_mib
        if self._is_with_control and size_mib < self.wants_mib:
            self._refused_mib, self._refused_until = self.wants_mib, now + REFUSED_SECONDS
            self._paid_up_at += REFUSAL_SECONDS
            self.wants_mib = min(self._wanted_before, size_mib)
        self._is_with_control = False
        most_mib, answered = self._page or (self._grow_to_mib, read_live(self._folder)[0].answered)
        needs_more = ask.number != answered and ask.needed_mib > size_mib
        if needs_more or most_mib < self._grow_to_mib:
            found = room()
            most_mib = min(self._grow_to_mib, max(size_mib, self._most_mib(found, now)))
            if needs_more and ask.needed_mib <= most_mib:
                self._pass_on(ask, size_mib, most_mib, found, now)
                return
        if (most_mib, ask.number) != self._page:
            answer_ask(self._folder, most_mib, ask.number)
            self._page = most_mib, ask.number

    def see_use(self, used_mib: int | None, granted: Granted, now: float) -> None:
        size_mib, floor_mib = granted.size.memory_mib, granted.floor_mib
        enough_mib = self._recent.enough_mib(used_mib, size_mib, floor_mib, now)
        if enough_mib < size_mib and not self._is_with_control:
            self.wants_mib = min(self.wants_mib, enough_mib if enough_mib > floor_mib else 0)

    def added_to(self, held: Held) -> Held:
        return structs.replace(held, wants_mib=self.wants_mib, asked=self.asked)

    def close(self) -> None:
        if self._usage:
            self._usage.close()
        self._usage = None

    def _most_mib(self, room: Room, now: float) -> int:
        """The limiter refuses more than this by itself, at once."""
        if self._paid_up_at - now > CREDIT_SECONDS + ASK_SECONDS:
            return 0
        below_refused_mib = self._refused_mib - 1 if now < self._refused_until else room.mib
        return min(room.mib, below_refused_mib)

    def _pass_on(self, ask: Ask, size_mib: int, most_mib: int, room: Room, now: float) -> None:
        self._is_held_back = self._paid_up_at - now > CREDIT_SECONDS
        if self._is_held_back:
            return
        self._paid_up_at = max(self._paid_up_at, now) + ASK_SECONDS
        self._wanted_before, self.wants_mib = self.wants_mib, ask.needed_mib
        if now >= self._refused_until:
            wanted_mib = ask.wanted_mib(most_mib)
            self.wants_mib = ample_mib(size_mib, wanted_mib, most_mib, room.mib, room.growers)
        self.asked += 1
        self._is_with_control = True
