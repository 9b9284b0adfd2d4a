"""Who belongs to each gang, and how many more must start before any may."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from aliquot.model.gang import MOST_MEMBERS, Gang
from aliquot.model.pod import LivePod


@dataclass
class Members:
    """Each by its UID."""

    waiting: dict[str, LivePod] = field(default_factory=dict)
    running: dict[str, LivePod] = field(default_factory=dict)
    elsewhere: set[str] = field(default_factory=set)  # Another scheduler has placed these.
    succeeded: dict[str, str] = field(default_factory=dict)  # with their owners
    being_bound: set[str] = field(default_factory=set)  # They count as waiting, too.
    # The nodes that the scheduler has offered to each. None if it did so to an earlier process.
    offered: dict[str, frozenset[str] | None] = field(default_factory=dict)
    # Those that it would offer once less important pods had left.
    proposed: dict[str, frozenset[str]] = field(default_factory=dict)
    _by_owner: Counter[str] = field(default_factory=Counter)  # of those that have succeeded

    def see(self, uid: str, pod: LivePod | None) -> None:
        self.running.pop(uid, None)
        if uid in self.succeeded:
            self._by_owner[self.succeeded.pop(uid)] -= 1
        if pod and pod.is_queued:
            self.waiting[uid] = pod
            return
        for known in (self.waiting, self.offered, self.proposed):
            known.pop(uid, None)
        self.being_bound.discard(uid)
        if pod and pod.node and pod.is_staying:
            self.running[uid] = pod
        elif pod and _is_done(pod):
            self.succeeded[uid] = pod.owner
            self._by_owner[pod.owner] += 1

    def offer(self, uid: str, nodes: frozenset[str]) -> bool:
        """Whether that is news. Alike members share one set."""
        if self.offered.get(uid) == nodes:
            return False
        latest = next(reversed(self.offered.values()), None)
        self.offered[uid] = latest if latest == nodes else nodes
        return True

    @property
    def started(self) -> int:
        """A Job's last pods need not wait for those that are done. Its next run must."""
        first = next(iter(self.waiting.values()), None)
        done = self._by_owner[first.owner] if first else 0
        return len(self.running) + len(self.elsewhere) + len(self.being_bound) + done

    @property
    def unplaced(self) -> list[LivePod]:
        """The oldest first, and no more than a gang could use."""
        pods = (pod for uid, pod in self.waiting.items() if uid not in self.being_bound)
        return sorted(islice(pods, 2 * MOST_MEMBERS), key=lambda pod: pod.created_at)

    @property
    def candidates(self) -> list[LivePod]:
        """Those that the scheduler's own rules do not stop, or only for CPU and memory."""
        return [pod for pod in self.unplaced if pod.key in self.offered or pod.lacks_host]

    @property
    def holds_gpus(self) -> bool:
        return any(pod.holds_gpus for pod in self.running.values())

    def __bool__(self) -> bool:
        return bool(self.waiting or self.running or self.elsewhere or self.succeeded)


def _is_done(pod: LivePod) -> bool:
    return pod.has_succeeded and bool(pod.owner)


class Membership:
    def __init__(self) -> None:
        self.members: dict[Gang, Members] = {}
        self.gang_of: dict[str, Gang] = {}
        self.sizes: dict[Gang, int] = {}

    def see(self, uid: str, gang: Gang | None, pod: LivePod | None) -> None:
        """Without `pod`, a member has been placed by another scheduler."""
        if pod and not (pod.is_queued or (pod.node and pod.is_staying) or _is_done(pod)):
            gang = None
        if (old := self.gang_of.pop(uid, None)) and old != gang:
            self.members[old].see(uid, None)
            self.members[old].elsewhere.discard(uid)
            if not self.members[old]:
                del self.members[old]
        if gang:
            self.gang_of[uid] = gang
            members = self.members.setdefault(gang, Members())
            if pod:
                members.see(uid, pod)
            else:
                members.elsewhere.add(uid)

    def size_of(self, gang: Gang) -> int | None:
        return gang.size_by(self.sizes)

    def missing(self, gang: Gang) -> int | None:
        """How many must still start together. With 0, its members are pods like any other."""
        if (size := self.size_of(gang)) is None:
            return None
        started = self.members[gang].started if gang in self.members else 0
        return max(0, size - started) if size > 1 else 0
