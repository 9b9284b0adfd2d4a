"""When a stopping agent may go. A pod that the kubelet meets without it fails for good."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from aliquot.agent.kubelet.checkpoint import read_seatings
from aliquot.host.polling import comes_true
from aliquot.model.errors import FormatError
from aliquot.model.pod import LivePod

# For binds that were under way when the node was withheld.
BIND_SECONDS = 1.0
LONGEST_SECONDS = 15.0  # half of the pod's grace period


async def wait_until_seated(pods: Mapping[str, LivePod], plugin_folder: Path) -> None:
    """Until the kubelet has admitted every pod that is bound here, which a busy one does late."""

    def are_seated() -> bool:
        arriving = {p.key for p in pods.values() if p.holds_gpus and p.is_staying and not p.running}
        return arriving <= {seating.pod_uid for seating in read_seatings(plugin_folder)}

    await asyncio.sleep(BIND_SECONDS)
    with suppress(FormatError, OSError):
        await comes_true(are_seated, LONGEST_SECONDS - BIND_SECONDS)
