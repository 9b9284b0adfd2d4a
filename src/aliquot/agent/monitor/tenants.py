"""Which container has booked what on this node, for the guard."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aliquot.enforce.guard.guard import Groups
from aliquot.enforce.guard.verdicts import Mode, Tenant, Who
from aliquot.enforce.scrub.child import PROCESS_NAME as SCRUB
from aliquot.host.cgroups import (
    Membership,
    container_by_mounts,
    parse_membership,
    read_cgroups,
    read_mounts,
)
from aliquot.host.proc import name_of
from aliquot.model.parking import Parking
from aliquot.model.pod import LivePod

MPS_SERVER = "nvidia-cuda-mps"  # the kernel keeps 15 characters of a name
_STRICTEST_FIRST = ("enforced", "unenforced", "unguarded")


@dataclass(frozen=True)
class Owner:
    """Processes in a container are one owner. Outside, those with one name are."""

    membership: Membership
    name: str = ""
    # A process can alter these, so they must not split a container's use in two.
    container_by_mounts: str = field(default="", compare=False)
    helper: str = field(default="", compare=False)  # its name, if that is one of our own programs'


class Booking(NamedTuple):
    uuid: str
    tenant: Tenant
    is_due: bool = True  # False for a container that has run, or has yet to


def owner_of(pid: int) -> Owner:
    membership, name = parse_membership(read_cgroups(pid)), name_of(pid)
    if not any(membership):
        return Owner(membership, name)
    container = membership.pod_uid and container_by_mounts(read_mounts(pid), membership.pod_uid)
    return Owner(membership, "", container, name * (name in (MPS_SERVER, SCRUB)))


def who_is(pod: LivePod, container: str) -> Who:
    return Who(pod.key, pod.namespace, pod.name, container)


def bookings_of(pod: LivePod, parking: Mapping[str, Parking] = {}) -> Iterator[Booking]:
    slices = pod.assignment.slices if pod.assignment and not pod.finished else ()
    running = dict(pod.running)
    initialising = any(piece.role == "init" and piece.container in running for piece in slices)
    sizes: Counter[tuple[str, str]] = Counter()  # It may have several MIG instances of one card.
    for piece in slices:
        sizes[piece.container, piece.uuid] += piece.memory_mib
    for piece in slices:
        mib = sizes[piece.container, piece.uuid]
        mode: Mode = "unguarded" if piece.whole else "enforced" if piece.enforced else "unenforced"
        tenant = Tenant(who_is(pod, piece.container), mode, mib, {}, piece.compute_percent)
        if piece.container in parking:
            tenant = tenant._replace(parking=parking[piece.container].state)
        is_due = piece.container in running or (piece.role != "init" and not initialising)
        yield Booking(piece.uuid, tenant, is_due)


class NodeBookings:
    def __init__(
        self, pods: Mapping[str, LivePod], bookings: Iterable[Booking], own_namespace: str = ""
    ) -> None:
        self._own_namespace = own_namespace
        self.pods = dict(pods)
        self.containers = {
            container_id: who_is(pod, name)
            for pod in pods.values()
            for name, container_id in pod.running
        }
        self.by_card: dict[str, dict[Who, Booking]] = {}
        for booking in bookings:
            self.by_card.setdefault(booking.uuid, {})[booking.tenant.who] = booking

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        bookings = self.by_card.get(uuid, {})
        tenants = []
        for owner, processes in groups.items():
            assert isinstance(owner, Owner)
            tenants.append(self._tenant(owner, uuid, bookings)._replace(processes=processes))
        present = {tenant.who for tenant in tenants}
        idle = [each for who, each in bookings.items() if each.is_due and who not in present]
        return tenants + [each.tenant for each in idle]

    def _tenant(self, owner: Owner, uuid: str, bookings: Mapping[Who, Booking]) -> Tenant:
        pod_uid, container_id = owner.membership
        who = self.containers.get(container_id)
        if who is None and pod_uid in self.pods:
            # The kubelet names a container a second or two after its start, or our watch lags.
            who = who_is(self.pods[pod_uid], owner.container_by_mounts)
        if who is None:
            return Tenant(Who(pod=owner.name or f"container {container_id[:12]}"), "unmanaged")
        if who in bookings:
            return bookings[who].tenant
        own = [booking.tenant for each, booking in bookings.items() if each.uid == who.uid]
        if own and not who.container:
            return _most_lenient(who, own)
        if owner.helper and who.namespace == self._own_namespace:
            return Tenant(Who(pod=owner.helper), "unmanaged")
        # NVML may still list the process of a pod that has ended, and that pod did ask.
        pod = self.pods[who.uid]
        has_ended = bool(pod.finished and pod.assignment and uuid in pod.assignment.uuids)
        return Tenant(who, "unbooked", is_provisional=has_ended)


def _most_lenient(who: Who, candidates: list[Tenant]) -> Tenant:
    """Even one that is reported as running, or as finished, may have been started again."""
    mode = max((tenant.mode for tenant in candidates), key=_STRICTEST_FIRST.index)
    return Tenant(who, mode, max(tenant.limit_mib for tenant in candidates), is_provisional=True)
