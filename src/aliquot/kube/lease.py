"""The Lease by which the replicas' schedulers elect one of themselves. We only read it."""

from typing import NamedTuple

from aliquot.kube.client import Client, Ignoring, object_path
from aliquot.model.names import SCHEDULER


class Term(NamedTuple):
    holder: str = ""  # empty while nobody holds it
    number: int = 0

    @property
    def host(self) -> str:
        """kube-scheduler calls itself HOSTNAME_UUID."""
        return self.holder.rpartition("_")[0]


def lease_path(namespace: str) -> str:
    return object_path("leases", SCHEDULER, namespace, "/apis/coordination.k8s.io/v1")


async def read_term(client: Client, namespace: str) -> Term:
    with Ignoring(404):
        spec = (await client.get(lease_path(namespace)))["spec"]
        return Term(spec.get("holderIdentity", ""), spec.get("leaseTransitions", 0))
    return Term()
