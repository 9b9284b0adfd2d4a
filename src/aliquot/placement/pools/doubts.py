"""Learns from the scheduler what an Estimate cannot see, such as spread constraints."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from aliquot.placement.pools.estimate import Outcome, Waiting

ROOM_SECONDS = 20.0  # The scheduler's longest back-off is 10 s.
EMPTY_NODE_SECONDS = 120.0
UNHELPFUL_SECONDS = 3600.0


@dataclass
class _Record:
    hope: str | None = None  # the pool whose empty node it should take, or "" for any other room
    since: float = 0.0
    refused_by: frozenset[str] = frozenset()
    unhelpful_until: dict[str, float] = field(default_factory=dict)  # by pool


class Doubts:
    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def applied_to(self, pod: Waiting, now: float) -> Waiting:
        if (record := self._records.get(pod.info.key)) is None:
            return pod
        pools = frozenset(name for name, until in record.unhelpful_until.items() if now < until)
        return pod._replace(refused_by=record.refused_by, unhelpful_pools=pools)

    def learn(
        self,
        outcomes: Mapping[str, Outcome],
        could_start: Collection[str],
        nodes: frozenset[str],
        now: float,
    ) -> None:
        """`could_start` are the pods that by the Estimate lack nothing, and `nodes` its nodes.

        A pod that leaves such room unused needs a new node after all. One that leaves an empty node
        unused must not keep it, at a cost, for as long as it waits.
        """
        for uid, outcome in outcomes.items():
            hope = outcome.pool if uid in could_start else None
            record = self._records.setdefault(uid, _Record())
            if hope != record.hope:
                record.hope, record.since = hope, now
            elif hope == "" and now - record.since >= ROOM_SECONDS:
                record.hope, record.refused_by = None, nodes
            elif hope and now - record.since >= EMPTY_NODE_SECONDS:
                record.hope, record.unhelpful_until[hope] = None, now + UNHELPFUL_SECONDS

    def forget(self, uid: str) -> None:
        self._records.pop(uid, None)
