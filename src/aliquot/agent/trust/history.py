"""Whose data each card and MIG instance may still hold. It outlasts the agent, and a reboot.

STATE_FOLDER/trust/cards.json
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from aliquot.host.files import make_folder, sync_folder, write_atomically
from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import FormatError
from aliquot.model.trust import UNKNOWN, Unscrubbed, one_of

log = logging.getLogger(__name__)

INTERRUPTED = "the agent stopped during the scrub"

Layout = Mapping[str, Sequence[str]]  # each card's parts: its MIG instances, or else itself


class Past(Value, frozen=True, kw_only=True):
    """Of a card or an instance."""

    card: str  # the UUID of the card that it is, or is part of
    domain: str | None = None  # None while it is unused, or freshly scrubbed
    problem: str = ""  # why the last scrub did not succeed


class Record(Value, frozen=True, kw_only=True):
    gpus: dict[str, Past] = {}
    # By card: the domain of parts that MIG has since dissolved. Each new part starts with it.
    dissolved: dict[str, str] = {}


class History:
    """Each change is on the disk before it takes effect, and raises OSError if it cannot be."""

    def __init__(self, state_folder: Path, layout: Layout) -> None:
        self._path = state_folder / "trust" / "cards.json"
        make_folder(self._path.parent, mode=0o700)
        try:
            self._record = decode(self._path.read_text(), Record)
        except FileNotFoundError:
            self._record = Record()
        except (OSError, UnicodeError, FormatError) as error:
            log.warning("%s: %s; each card is scrubbed before its next pod", self._path, error)
            self._record = Record(dissolved=dict.fromkeys(layout, UNKNOWN))

    def follow(self, layout: Layout) -> None:
        """A card that is missing from `layout` may come back, so it keeps its past."""
        gpus, dissolved = dict(self._record.gpus), dict(self._record.dissolved)
        for card, parts in layout.items():
            gone = [uuid for uuid, past in gpus.items() if past.card == card and uuid not in parts]
            left_behind = (dissolved.get(card), *(gpus.pop(uuid).domain for uuid in gone))
            if domains := [domain for domain in left_behind if domain is not None]:
                dissolved[card] = one_of(domains)
            for uuid in parts:
                gpus.setdefault(uuid, Past(card=card, domain=dissolved.get(card)))
            if card in parts:  # All of its memory is in one part again.
                dissolved.pop(card, None)
        self._save(Record(gpus=gpus, dissolved=dissolved))

    def last_domain(self, uuid: str) -> str | None:
        past = self._record.gpus.get(uuid)
        return past.domain if past else None

    def needs_scrub(self, uuid: str, domain: str) -> bool:
        return self.last_domain(uuid) not in (None, domain)

    def unscrubbed(self) -> dict[str, Unscrubbed]:
        return {
            uuid: Unscrubbed(domain=past.domain, problem=past.problem)
            for uuid, past in self._record.gpus.items()
            if past.problem and past.domain is not None
        }

    def note_use(self, uuids: Iterable[str], domain: str) -> None:
        for uuid in uuids:
            self._change(uuid, domain=domain)

    def note_start_of_scrub(self, uuid: str) -> None:
        """It counts as cut short until it has ended."""
        self._change(uuid, problem=INTERRUPTED)

    def note_failure(self, uuid: str, problem: str) -> None:
        self._change(uuid, problem=problem)

    def note_scrubbed(self, uuid: str) -> None:
        self._change(uuid, domain=None, problem="")

    def _change(self, uuid: str, **changes: str | None) -> None:
        if past := self._record.gpus.get(uuid):
            gpus = self._record.gpus | {uuid: structs.replace(past, **changes)}
            self._save(structs.replace(self._record, gpus=gpus))

    def _save(self, record: Record) -> None:
        if record != self._record:
            write_atomically(self._path, encode(record).encode(), mode=0o600)
            sync_folder(self._path.parent)
            self._record = record
