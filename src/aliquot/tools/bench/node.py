"""Measures on a node of a cluster."""

import json

from aliquot.probes.bench.settings import Report, Settings
from aliquot.probes.pod_log import Tell
from aliquot.tools.pods.place import Place, node_at
from aliquot.tools.pods.pod import run_as_pod
from aliquot.tools.pods.whole_card import whole_card_limits


async def measure_on_node(settings: Settings, place: Place, tell: Tell) -> Report:
    async with node_at(place) as (client, node):
        argument = json.dumps(settings._asdict())
        job = place.job(client, "bench", argument, whole_card_limits(node), settings.timeout)
        report: Report = await run_as_pod(client, node, job, tell)
    return report | {"node": place.node}
