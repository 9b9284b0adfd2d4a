"""Measures on a node of a cluster."""

from aliquot.probes.links.measure import Json
from aliquot.probes.pod_log import Tell
from aliquot.tools.pods.place import Place, node_at
from aliquot.tools.pods.pod import NoRoomError, run_as_pod
from aliquot.tools.pods.whole_card import whole_card_limits


async def measure_on_node(place: Place, gpus: int | None, timeout: float, tell: Tell) -> Json:
    """With no number of `gpus`, it takes them all."""
    async with node_at(place) as (client, node):
        job = place.job(client, "links", str(timeout), whole_card_limits(node, gpus), timeout)
        try:
            measured: Json = await run_as_pod(client, node, job, tell)
        except NoRoomError as error:
            raise NoRoomError(f"{error}, or ask for fewer cards with --gpus") from error
    return measured
