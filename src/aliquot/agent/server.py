"""Puts `aliquot agent` together."""

import asyncio
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from aliquot.agent.cdi import BaseSpec, read_base_spec
from aliquot.agent.containers import Containers
from aliquot.agent.handoff import HandOff
from aliquot.agent.hardware import Hardware
from aliquot.agent.measuring import start_measuring
from aliquot.agent.plugin import DevicePlugin
from aliquot.agent.publisher import OwnNode, Publisher
from aliquot.agent.registration import stay_registered
from aliquot.agent.rivals import Rivals
from aliquot.agent.sharing import Sharing, SharingSettings
from aliquot.agent.toolkit import generate_base_spec
from aliquot.agent.witness import Witness
from aliquot.kube.client import Client
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Inventory
from aliquot.serving.lifetime import run_together

# Long enough for pods that were bound before our announcement to reach the kubelet.
DRAIN_SECONDS = 1.0


class AgentSettings(NamedTuple):
    cluster: ClusterChoice
    node: str
    driver_root: Path
    host_driver_root: Path
    cdi_spec: Path | None
    kubelet_folder: Path
    cdi_folder: Path
    state_folder: Path
    run_folder: Path
    sharing: SharingSettings

    def base_spec(self) -> BaseSpec:
        if self.cdi_spec:
            return read_base_spec(self.cdi_spec)
        # The GPU Operator's driver root has its own device nodes. GKE's has none.
        has_devices = (self.driver_root / "dev/nvidiactl").exists()
        dev_root = self.driver_root if has_devices else Path("/")
        return generate_base_spec(
            self.driver_root, self.host_driver_root, dev_root, self.state_folder
        )


async def run_agent(settings: AgentSettings) -> None:
    async with Client(settings.cluster) as client:
        plugin_folder = settings.kubelet_folder / "device-plugins"
        hardware = Hardware(settings.driver_root, settings.base_spec)
        witness = Witness(client)
        sharing = Sharing(client, settings.sharing)
        rivals = Rivals(client, settings.node, plugin_folder)

        def describe(node: OwnNode) -> Inventory:
            withheld = hardware.inventory.withheld or witness.why_node_is_unfit
            seen = structs.replace(
                hardware.inventory, withheld=withheld, sightings=witness.sightings
            )
            shared = sharing.applied_to(seen, node.labels)
            return rivals.applied_to(shared, node.withdrawn, handoff.pods.items)

        publisher = Publisher(client, settings.node, describe)
        await publisher.node.sync()
        if not publisher.node.items:
            raise BadInputError(f"there is no node {settings.node}; give its name with --node")
        if not plugin_folder.is_dir():
            raise BadInputError(f"{plugin_folder} is missing; give the kubelet's --kubelet-dir")
        await sharing.sync()
        await hardware.wait_for_driver()

        containers = Containers(settings.run_folder, settings.state_folder, settings.cdi_folder)
        handoff = HandOff(client, settings.node, plugin_folder, containers, hardware)
        await handoff.pods.sync()
        await rivals.sync()
        sharing.on_change = rivals.on_change = handoff.on_change = publisher.recheck
        start_measuring(containers, settings.driver_root)
        plugin = DevicePlugin(plugin_folder, handoff.prepare)
        jobs = asyncio.create_task(
            run_together(
                publisher.node.run(),
                publisher.run(),
                sharing.run(),
                rivals.follow_kubelet(),
                rivals.follow_dra(),
                handoff.pods.run(),
                handoff.keep_tidy(),
                witness.run(handoff.pods.items, publisher.recheck),
                hardware.keep_current(publisher.recheck),
                stay_registered(plugin, publisher.set_registered),
            )
        )
        try:
            await asyncio.shield(jobs)
        finally:
            await publisher.announce_stop()
            await asyncio.wait([jobs], timeout=DRAIN_SECONDS)
            jobs.cancel()
            await asyncio.wait([jobs])
