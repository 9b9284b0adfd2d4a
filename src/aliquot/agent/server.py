"""Puts `aliquot agent` together."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from msgspec import structs

from aliquot.agent.devices.base_spec import Source
from aliquot.agent.devices.driver_root import DriverRoot, DriverSearch, below
from aliquot.agent.devices.driver_upgrade import DriverUpgrade
from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.devices.sharing import Sharing, SharingSettings
from aliquot.agent.devices.toolkit import Toolkit
from aliquot.agent.kubelet.draining import wait_until_seated
from aliquot.agent.kubelet.handoff import HandOff, Means
from aliquot.agent.kubelet.other_plugins import Rivals
from aliquot.agent.kubelet.plugin import DevicePlugin
from aliquot.agent.kubelet.registration import stay_registered
from aliquot.agent.monitor.limiter_check import Witness
from aliquot.agent.monitor.monitor import Oversight, Surroundings
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.publish.events import Notices
from aliquot.agent.publish.metrics import UsageCollector
from aliquot.agent.publish.publisher import OwnNode, Publisher, keep_announcing
from aliquot.agent.publish.usage_routes import OtherAgents, UsageRoutes
from aliquot.agent.state.node_state import Containers
from aliquot.agent.trust.gate import Changeover
from aliquot.agent.trust.history import History
from aliquot.agent.trust.metrics import ScrubCollector
from aliquot.agent.trust.scrubber import Outcome, Scrubber
from aliquot.enforce.guard.guard import EndMpsClient, spare_mps_client
from aliquot.enforce.guard.history import Report
from aliquot.enforce.scrub.runner import scrub
from aliquot.kube.client import Client, Object, Selection, field_value
from aliquot.kube.informer import Informer
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.objects import LivePod, live_pod, pods_on
from aliquot.kube.running_config import RunningConfig
from aliquot.kube.throttling import until_served
from aliquot.model.config import Config
from aliquot.model.endpoint import Endpoint
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Inventory
from aliquot.model.names import RELEASING_LABEL
from aliquot.model.podspec import field_at
from aliquot.model.withholding import RELEASING
from aliquot.serving.access import Access
from aliquot.serving.lifetime import Job, Listeners, end_if_stuck, run_together
from aliquot.serving.status import Address, Status

log = logging.getLogger(__name__)

# The kubelet waits for Allocate without a limit, and meanwhile acts on no probe and no pod.
STUCK_SECONDS = 60.0


class AgentSettings(NamedTuple):
    cluster: ClusterChoice
    node: str
    own_namespace: str
    own_pod: str  # empty outside one
    config: Config | None  # None follows that of the running `control`
    guard_only: bool
    address: Address
    host_root: Path
    driver_root: DriverRoot | None  # None searches for it
    cdi_spec: Path | None
    driver_cdi_spec: str | None  # the same, below the driver root
    kubelet_folder: Path
    cdi_folder: Path
    state_folder: Path
    run_folder: Path
    sharing: SharingSettings

    @property
    def plugin_folder(self) -> Path:
        return self.kubelet_folder / "device-plugins"

    def ready_made_spec(self, root: DriverRoot) -> Path | None:
        return below(root.path, self.driver_cdi_spec) if self.driver_cdi_spec else self.cdi_spec


async def run_agent(settings: AgentSettings) -> None:
    async with Client(settings.cluster) as client:
        runtime = await until_served(partial(_check_surroundings, client, settings))
        await _Agent(client, settings, runtime).run()


async def _check_surroundings(client: Client, settings: AgentSettings) -> str:
    """Returns the node's container runtime."""
    selection = Selection("nodes", f"metadata.name={field_value(settings.node)}")
    nodes, _ = await client.list(selection, dict)
    if not nodes:
        raise BadInputError(f"there is no node {settings.node}; give its name with --node")
    if not settings.plugin_folder.is_dir():
        raise BadInputError(
            f"{settings.plugin_folder} is missing; give the kubelet's --kubelet-dir"
        )
    return str(field_at(nodes[0], ("status", "nodeInfo", "containerRuntimeVersion")) or "")


class _Agent:
    def __init__(self, client: Client, settings: AgentSettings, runtime: str) -> None:
        self._client = client
        self._settings = settings
        self._changed = Listeners()
        self._status = Status("it waits for the NVIDIA driver")
        folders = settings.run_folder, settings.state_folder, settings.cdi_folder
        self._containers = None if settings.guard_only else Containers(*folders)
        self._pods = Informer(client, pods_on(settings.node), self._pod, self._changed.notify)
        self._rivals = Rivals(client, settings.node, settings.plugin_folder, self._changed.notify)
        self._sharing = Sharing(client, settings.sharing, self._changed.notify)
        toolkit = Toolkit(settings.state_folder, runtime)
        source = Source(toolkit.generate, settings.ready_made_spec, self._sharing.flags)
        self._hardware = Hardware(
            DriverSearch(settings.host_root, settings.driver_root),
            None if settings.guard_only else source,
            settings.run_folder,
            self._changed.notify,
        )
        self._oversight: Oversight | None = None

    def _pod(self, raw: Object) -> LivePod:
        pod = live_pod(raw)
        return self._containers.admitted.filled_in(pod) if self._containers else pod

    async def run(self) -> None:
        settings = self._settings
        access = Access(self._client, settings.own_namespace)
        others = OtherAgents(self._client, settings.own_namespace)
        usage = UsageRoutes(access, settings.node, self._usage, others)
        async with self._status.serving(settings.address, access, usage.routes()) as port:
            upgrade = DriverUpgrade(self._client, settings.node)
            if reason := await upgrade.under_way():
                self._status.why_not_ready = reason
                await upgrade.sit_out(MpsFolder(settings.run_folder, settings.host_root))
            await run_together(self._work(port), upgrade.let_go_at_the_next())

    async def _work(self, port: int) -> None:
        settings = self._settings
        await self._sharing.sync()
        await self._hardware.wait_for_driver()
        await self._pods.sync()
        self._rivals.look_at_kubelet()
        endpoint = Endpoint(
            port=port, namespace=settings.own_namespace, pod=settings.own_pod, tls=True
        )
        jobs = [
            self._pods.run(),
            self._rivals.follow_kubelet(),
            self._hardware.keep_current(),
            keep_announcing(self._client, settings.node, endpoint),
        ]
        try:
            if self._containers:
                await self._serve_slices(jobs, self._containers)
            else:
                await self._guard_alone(jobs)
        finally:
            for job in jobs:
                job.close()

    def _oversee(
        self,
        config: Callable[[], Config | None],
        containers: Containers | None,
        end_mps_client: EndMpsClient = spare_mps_client,
    ) -> Oversight:
        settings = self._settings
        around = Surroundings(
            client=self._client,
            node=settings.node,
            own_namespace=settings.own_namespace,
            driver_root=self._hardware.root.path,
            run_folder=settings.run_folder,
            hardware=self._hardware,
            pods=self._pods,
            rivals=self._rivals,
            status=self._status,
            guard_only=settings.guard_only,
        )
        oversight = Oversight(
            around, config, lambda: containers.slice_folders if containers else (), end_mps_client
        )
        self._changed.add(oversight.recheck)
        self._status.registry.register(UsageCollector(oversight.usage))
        self._oversight = oversight
        return oversight

    async def _guard_alone(self, jobs: list[Job]) -> None:
        oversight = self._oversee(lambda: self._settings.config, None)
        log.info(
            "guarding the replicas of another device plugin; the guard is set to %s", oversight.mode
        )
        self._status.why_not_ready = ""
        await run_together(*jobs, oversight.run())

    async def _serve_slices(self, jobs: list[Job], containers: Containers) -> None:
        client, settings = self._client, self._settings
        config = RunningConfig(
            client, settings.own_namespace, settings.config, self._changed.notify
        )
        await config.sync()
        folder = MpsFolder(settings.run_folder, self._hardware.root.path)
        mps = MpsCards(folder, self._pods.items, self._changed.notify)

        def may_burst() -> bool:
            return (config.current or Config()).compute == "burst"

        notices = Notices(client, settings.node, serves_requests=True)
        changeover = self._change_over(containers, mps, notices)
        means = Means(containers, self._hardware, mps, changeover, may_burst)
        handoff = HandOff(client, settings.node, settings.plugin_folder, self._pods.items, means)
        await self._rivals.sync_dra()
        oversight = self._oversee(lambda: config.current, containers, mps.end_client)
        witness = Witness(client)

        def describe(node: OwnNode) -> Inventory:
            withheld = self._hardware.inventory.withheld or witness.why_node_is_unfit
            seen = structs.replace(
                self._hardware.inventory,
                withheld=withheld,
                sightings=witness.sightings,
                overbooking=handoff.overbooking,
            )
            judged = changeover.applied_to(oversight.applied_to(seen))
            shared = self._sharing.applied_to(judged, node.labels)
            # A plugin that has just gone may have given out a card since the last look.
            self._rivals.look_at_kubelet()
            ours = self._rivals.applied_to(shared, node.withdrawn, self._pods.items)
            if RELEASING_LABEL in node.labels:
                return structs.replace(mps.winding_down(ours), withheld=RELEASING)
            # Without a config, no card would seem to want MPS.
            return ours if shared.withheld else mps.applied_to(ours)

        publisher = Publisher(client, settings.node, describe)
        await publisher.node.sync()
        oversight.on_change = handoff.on_overbooking = publisher.recheck
        self._changed.add(publisher.recheck, handoff.recheck, witness.recheck)

        def judge_readiness() -> None:
            """A rollout must not go on from a node that can start no slice."""
            self._status.why_not_ready = publisher.why_not_serving or self._hardware.why_no_spec

        def see_registration(is_registered: bool) -> None:
            publisher.set_registered(is_registered)
            judge_readiness()
            if is_registered and self._status.why_not_ready:  # `doctor` quotes the last line.
                log.warning("not ready: %s", self._status.why_not_ready)

        self._changed.add(judge_readiness)
        see_registration(False)
        running = asyncio.create_task(
            run_together(
                *(*jobs, config.run(), self._sharing.run(), self._rivals.follow_dra()),
                *(publisher.node.run(), publisher.run(), handoff.keep_tidy(), oversight.run()),
                *(mps.run(), changeover.run(), notices.send()),
                end_if_stuck(STUCK_SECONDS),
                witness.run(self._pods.items, publisher.recheck),
                stay_registered(
                    DevicePlugin(settings.plugin_folder, self._timed(handoff)), see_registration
                ),
            )
        )
        try:
            await asyncio.shield(running)
        finally:
            self._status.why_not_ready = "it is stopping"
            await publisher.announce_stop()
            if not running.done():
                await wait_until_seated(self._pods.items, settings.plugin_folder)
            running.cancel()
            await asyncio.wait([running])

    def _change_over(self, containers: Containers, mps: MpsCards, notices: Notices) -> Changeover:
        settings, hardware = self._settings, self._hardware
        metrics = ScrubCollector(settings.node, lambda: changeover.applied_to(hardware.inventory))

        def report(outcome: Outcome) -> None:
            metrics.count(outcome)
            self._status.timer("scrub")(outcome.seconds)
            if outcome.is_news:
                notices.about_scrub(outcome)
                self._changed.notify()

        history = History(settings.state_folder, hardware.layout)
        scrubber = Scrubber(history, partial(scrub, driver_root=hardware.root.path), report)
        changeover = Changeover(history, scrubber, hardware, containers, mps)
        self._status.registry.register(metrics)
        return changeover

    def _timed(self, handoff: HandOff) -> Callable[[set[str]], Job]:
        async def prepare(seats: set[str]) -> None:
            with self._status.timing("prepare"):
                await self._hardware.with_current_spec(partial(handoff.prepare, seats))

        return prepare

    def _usage(self) -> Report:
        if self._oversight is None:
            raise web.HTTPServiceUnavailable(text=self._status.why_not_ready)
        return self._oversight.usage()
