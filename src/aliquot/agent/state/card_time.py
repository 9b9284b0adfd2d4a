"""Tells the containers on each card their parts of its time, through their live pages."""

import logging
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from aliquot.agent.state.limiter_files import first_with_the_same_files
from aliquot.agent.state.snapshot import PodRecord
from aliquot.agent.state.status_folders import status_name
from aliquot.enforce.limiter.live_page import write_part
from aliquot.enforce.limiter.slice_folder import read_grant
from aliquot.model.errors import FormatError
from aliquot.model.grant import HAS_LIVE_PAGE, MAY_BURST
from aliquot.model.time_division import Member, divide

log = logging.getLogger(__name__)


class _Tenant(NamedTuple):
    folder: Path
    gpu: int  # the card's number in its Grant
    member: Member


class CardTime:
    def __init__(self, pods_folder: Path, records: Mapping[str, PodRecord]) -> None:
        """An earlier agent may have ended between its checkpoint and the pages."""
        self._pods = pods_folder
        self._in_turns = {uuid for record in records.values() for uuid in record.uuids}
        self.divide(records, set(self._in_turns))

    def divide(self, records: Mapping[str, PodRecord], uuids: Set[str]) -> None:
        """After a change on these cards. One that has no turns and needs none costs no file."""
        for uuid in uuids:
            here = {uid: record for uid, record in records.items() if uuid in record.uuids}
            slices = (s for record in here.values() for s in record.slices if s.uuid == uuid)
            priorities = {record.priority for record in here.values()}
            needs_turns = len(priorities) > 1 or any(piece.time_percent for piece in slices)
            if needs_turns or uuid in self._in_turns:
                _write([t for uid in here for t in self._tenants(uid, here[uid], uuid)])
            self._in_turns = self._in_turns | {uuid} if needs_turns else self._in_turns - {uuid}

    def _tenants(self, pod_uid: str, record: PodRecord, uuid: str) -> Iterator[_Tenant]:
        for piece in record.slices:
            if piece.uuid != uuid or piece.mps:
                continue
            folder = self._pods / pod_uid / "containers" / piece.container
            gpu = record.of(piece.container).index(piece)
            try:
                flags = read_grant(folder)[gpu].flags
            except (OSError, FormatError):  # It has yet to start, or has no limiter.
                continue
            member = Member(
                status_name(pod_uid, first_with_the_same_files(record, piece.container)),
                piece.compute_percent or 0,
                record.priority,
                may_burst=bool(flags & MAY_BURST),
                is_fixed=not flags & HAS_LIVE_PAGE,
            )
            if member.percent or not member.is_fixed:
                yield _Tenant(folder, gpu, member)


def _write(tenants: list[_Tenant]) -> None:
    """Init containers have one status. To their neighbours, the largest share stands for them."""
    members = {member.status: member for member in sorted(each.member for each in tenants)}
    common = divide(members.values())
    for folder, gpu, member in (each for each in tenants if not each.member.is_fixed):
        as_itself = members | {member.status: member}
        division = common if as_itself == members else divide(as_itself.values())
        try:
            write_part(folder, gpu, member, division)
        except OSError as error:
            log.warning("%s keeps its earlier part of the GPU's time: %s", folder, error)
