"""Measures on a node of a cluster."""

import json
from typing import NamedTuple

from aliquot.checks.bench.settings import Report, Settings
from aliquot.checks.pod import Job, run_as_pod
from aliquot.checks.pod_log import Tell
from aliquot.checks.whole_card import whole_card_limits
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.errors import BadInputError


class Place(NamedTuple):
    cluster: ClusterChoice
    node: str
    namespace: str | None
    image: str
    runtime_class: str | None


async def measure_on_node(settings: Settings, place: Place, tell: Tell) -> Report:
    async with Client(place.cluster) as client:
        try:
            node = await client.get(object_path("nodes", place.node))
        except ApiError as error:
            if error.status != 404:
                raise
            raise BadInputError(
                f"--node: there is no node {place.node}; see: kubectl get nodes"
            ) from error
        job = Job(
            name="bench",
            module="aliquot.checks.bench.in_pod",
            argument=json.dumps(settings._asdict()),
            limits=whole_card_limits(node),
            namespace=place.namespace or client.context_namespace,
            image=place.image,
            runtime_class=place.runtime_class,
            start_seconds=settings.timeout,
        )
        report: Report = await run_as_pod(client, node, job, tell)
    return report | {"node": place.node}
