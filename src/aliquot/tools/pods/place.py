"""Where `--node` runs a check."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from aliquot.kube.client import ApiError, Client, Object, object_path
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.errors import BadInputError
from aliquot.tools.pods.pod import Job


class Place(NamedTuple):
    cluster: ClusterChoice
    node: str
    namespace: str | None
    image: str
    runtime_class: str | None

    def job(
        self,
        client: Client,
        check: str,
        argument: str,
        limits: Mapping[str, int | str],
        start_seconds: float,
    ) -> Job:
        """It runs the `in_pod` module of the check's package."""
        return Job(
            name=check,
            module=f"aliquot.probes.{check}.in_pod",
            argument=argument,
            limits=limits,
            namespace=self.namespace or client.context_namespace,
            image=self.image,
            runtime_class=self.runtime_class,
            start_seconds=start_seconds,
        )


@asynccontextmanager
async def node_at(place: Place) -> AsyncIterator[tuple[Client, Object]]:
    async with Client(place.cluster) as client:
        try:
            node = await client.get(object_path("nodes", place.node))
        except ApiError as error:
            if error.status != 404:
                raise
            raise BadInputError(
                f"--node: there is no node {place.node}; see: kubectl get nodes"
            ) from error
        yield client, node
