"""Which pods still have a process on this node, whatever the API says of them."""

from collections.abc import Set

from aliquot.host.cgroups import container_by_mounts, parse_membership, read_mounts, scan_cgroups
from aliquot.host.proc import PROC, Root


def pods_with_processes(pod_uids: Set[str], proc: Root = PROC) -> set[str]:
    """A pod's sandbox counts, so this also covers a container that is about to start."""
    found: set[str] = set()
    for pid, cgroups in scan_cgroups(proc):
        member = parse_membership(cgroups)
        if member.pod_uid:
            found.add(member.pod_uid)
        elif member.container_id:  # The kubelet makes no cgroups for pods.
            mounts = read_mounts(pid, proc)
            found.update(uid for uid in pod_uids if container_by_mounts(mounts, uid))
    return found & pod_uids
