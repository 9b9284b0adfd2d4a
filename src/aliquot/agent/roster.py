"""Which container has booked what on this node, for the guard."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from aliquot.enforce.guard import Groups
from aliquot.enforce.processes import name_of
from aliquot.enforce.verdicts import Mode, Tenant, Who
from aliquot.gpu.cgroups import Membership, parse_membership, read_cgroups
from aliquot.kube.objects import LivePod


class Owner(NamedTuple):
    """Processes in a container are one owner. Outside, those with one name are."""

    membership: Membership
    name: str = ""


class Seat(NamedTuple):
    uuid: str
    tenant: Tenant
    is_due: bool = True  # False for a container that has run, or has yet to


def owner_of(pid: int) -> Owner:
    membership = parse_membership(read_cgroups(pid))
    return Owner(membership, "" if any(membership) else name_of(pid))


def who_is(pod: LivePod, container: str) -> Who:
    return Who(pod.key, pod.namespace, pod.name, container)


def assigned_seats(pod: LivePod) -> Iterator[Seat]:
    slices = pod.assignment.slices if pod.assignment and not pod.finished else ()
    running = dict(pod.running)
    initialising = any(piece.role == "init" and piece.container in running for piece in slices)
    for piece in slices:
        mode: Mode = "unguarded" if piece.whole else "enforced" if piece.enforced else "unenforced"
        tenant = Tenant(
            who_is(pod, piece.container), mode, piece.memory_mib, {}, piece.compute_percent
        )
        is_due = piece.container in running or (piece.role != "init" and not initialising)
        yield Seat(piece.uuid, tenant, is_due)


class NodeRoster:
    def __init__(self, pods: Mapping[str, LivePod], seats: Iterable[Seat]) -> None:
        self.pods = dict(pods)
        self.containers = {
            container_id: who_is(pod, name)
            for pod in pods.values()
            for name, container_id in pod.running
        }
        self.seats: dict[str, dict[Who, Seat]] = {}
        for seat in seats:
            self.seats.setdefault(seat.uuid, {})[seat.tenant.who] = seat

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        seats = self.seats.get(uuid, {})
        tenants = []
        for owner, processes in groups.items():
            assert isinstance(owner, Owner)
            tenants.append(self._tenant(owner, seats)._replace(processes=processes))
        present = {tenant.who for tenant in tenants}
        return tenants + [s.tenant for who, s in seats.items() if s.is_due and who not in present]

    def _tenant(self, owner: Owner, seats: Mapping[Who, Seat]) -> Tenant:
        pod_uid, container_id = owner.membership
        if who := self.containers.get(container_id):
            return seats[who].tenant if who in seats else Tenant(who, "unbooked")
        pod = self.pods.get(pod_uid)
        if pod is None:
            name = owner.name or f"container {container_id[:12]}"
            return Tenant(Who(pod=name), "unmanaged")
        # The kubelet names a container a second or two after its start. Until then it is taken for
        # whichever of its pod's unnamed ones may use the most.
        named = dict(pod.running)
        own = [seat.tenant for who, seat in seats.items() if who.uid == pod_uid]
        unnamed = [tenant for tenant in own if tenant.who.container not in named] or own
        if not unnamed:
            return Tenant(who_is(pod, ""), "unbooked")
        likeliest = max(unnamed, key=lambda tenant: (tenant.mode != "enforced", tenant.limit_mib))
        return likeliest._replace(limit_mib=max(tenant.limit_mib for tenant in unnamed))
