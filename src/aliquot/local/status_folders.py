"""Lets separate `aliquot run` commands, of any users, find each other on a card.

A status's name says what its command asked for. Each keeper reads the names, and writes its own
slice's part of the time into that slice's live page.
"""

import fcntl
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from aliquot.enforce.limiter.live_page import write_part
from aliquot.enforce.limiter.share_status import STATUS_FILE, STATUS_FOLDER, TIME_FILE, new_status
from aliquot.host.files import opened_without_waiting, write_atomically
from aliquot.local.shared_folders import (
    make_for_everyone,
    one_at_a_time,
    shared_parent,
    try_lock,
    unusable_folder,
)
from aliquot.model import turns
from aliquot.model.errors import UnavailableError
from aliquot.model.time_division import Division, Member, divide

_NEWLY_MADE_SECONDS = 60
_LOCK_WAIT_SECONDS = 2.0
_TURN_WAIT_SECONDS = 0.5  # An allocation waits for it, and so does the guard.
_LOOK_SECONDS = 0.05
# Flags, a random part and the share. A command whose limiter reads no live page writes no flags.
_NAME = re.compile(r"([0-3]?)[0-9a-f]{16}-([0-9]{1,3})")
_URGENT, _BURST = 1, 2


class Wish(NamedTuple):
    """For a card's time."""

    percent: int = 0
    may_burst: bool = False
    is_urgent: bool = False


class CardMember:
    """One slice's place on its card. Without a wish, it has none until another command has one."""

    def __init__(self, folder: str, uuid: str, wish: Wish, environment: dict[str, str]) -> None:
        """Refuses a share that would take the card past 100."""
        parent = shared_parent(environment)
        flags = _URGENT * wish.is_urgent | _BURST * wish.may_burst
        self._member = _member_of(f"{flags}{os.urandom(8).hex()}-{wish.percent}")
        self._slice, self._shared = folder, os.path.join(parent, f"aliquot-turns-{uuid}")
        self._status = os.path.join(self._shared, self._member.status)
        self._is_posted = self._has_left = False
        self._division: Division | None = None
        self._looking = threading.Lock()
        if _has_wish(self._member):
            self._post_wish()
        self.look()

    def look(self) -> None:
        """Follows the commands that have come and gone. An unusable folder changes nothing."""
        with self._looking, suppress(OSError):
            names = [] if self._has_left else os.listdir(self._shared)
            if not any(_has_wish(_member_of(name)) for name in names) and not self._division:
                return
            members = {*_living_members(self._shared), self._member}
            if not self._is_posted:
                self._post()
            if (division := divide(members)) != self._division:
                write_part(self._slice, 0, self._member, division)
            self._division = division if any(map(_has_wish, members)) else None

    def keep_looking(self) -> None:
        """In the keeper."""
        while not self._has_left:
            time.sleep(_LOOK_SECONDS)
            self.look()

    def leave(self) -> None:
        with self._looking, suppress(OSError):
            self._has_left, self._division = True, None
            os.unlink(self._status)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps the card's other commands from taking theirs. Without a folder, all go at once."""
        with ExitStack() as held:
            with suppress(OSError):
                make_for_everyone(self._shared)
                held.enter_context(one_at_a_time(self._shared, _TURN_WAIT_SECONDS))
            yield

    def _post_wish(self) -> None:
        try:
            make_for_everyone(self._shared)
            with one_at_a_time(self._shared, _LOCK_WAIT_SECONDS):
                taken_percent = sum(each.percent for each in _living_members(self._shared))
                _check_room(self._member.percent, taken_percent)
                self._post()
        except OSError as error:
            raise unusable_folder(self._shared, error) from error

    def _post(self) -> None:
        make_for_everyone(self._shared)
        time_file = os.path.join(self._slice, TIME_FILE)
        write_atomically(time_file, turns.empty_time_file(), 0o666, sync=False)
        write_atomically(self._status, new_status(), sync=False)
        self._is_posted = True
        self._hold()
        os.symlink(self._shared, os.path.join(self._slice, STATUS_FOLDER.format(0)))
        os.symlink(self._status, os.path.join(self._slice, STATUS_FILE.format(0)))

    def _hold(self) -> None:
        """For as long as this process lives."""
        with suppress(OSError):
            fcntl.flock(os.open(self._status, os.O_RDONLY), fcntl.LOCK_SH)


def _member_of(name: str) -> Member:
    found = _NAME.fullmatch(name)
    if not found:
        return Member(name)
    flags, percent = int(found[1] or 0), min(100, int(found[2]))
    return Member(name, percent, flags & _URGENT, bool(flags & _BURST), is_fixed=not found[1])


def _has_wish(member: Member) -> bool:
    return bool(member.percent or member.priority)


def _check_room(percent: int, taken_percent: int) -> None:
    if percent and taken_percent + percent > 100:
        left = 100 - taken_percent
        raise UnavailableError(
            f"--compute: other commands have {taken_percent}% of this GPU, so {percent}% more "
            f"cannot be kept; {f'ask for {left} or less, ' * (left > 0)}wait for one to end, "
            "or choose another card with --gpu"
        )


def _living_members(folder: str) -> Iterator[Member]:
    """Also clears the status that a killed keeper has left, without the lock that it held."""
    for name in (name for name in os.listdir(folder) if not name.startswith(".")):
        path = os.path.join(folder, name)
        with suppress(OSError), opened_without_waiting(path, os.O_NOFOLLOW) as descriptor:
            if not try_lock(descriptor):
                yield _member_of(name)
            elif time.time() - os.fstat(descriptor).st_mtime > _NEWLY_MADE_SECONDS:
                os.unlink(path)
