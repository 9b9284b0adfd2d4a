"""Puts `aliquot agent` together."""

import asyncio
import logging
from functools import partial

from aiohttp import web

from aliquot.agent.changes import Changes
from aliquot.agent.context import AgentSettings, Context, OwnNode
from aliquot.agent.devices.base_spec import Source
from aliquot.agent.devices.driver_root import DriverSearch
from aliquot.agent.devices.driver_upgrade import let_go_if_asked, sit_out, under_way
from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.devices.sharing import Sharing
from aliquot.agent.devices.toolkit import Toolkit
from aliquot.agent.dra.driver import DraDriver
from aliquot.agent.kubelet.draining import wait_until_seated
from aliquot.agent.kubelet.handoff import HandOff
from aliquot.agent.kubelet.other_plugins import OtherPlugins
from aliquot.agent.kubelet.plugin import DevicePlugin
from aliquot.agent.kubelet.registration import stay_registered
from aliquot.agent.mig.instances import MigInstances
from aliquot.agent.monitor.limiter_check import LimiterCheck
from aliquot.agent.monitor.monitor import Monitor
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.parking.node_parker import NodeParker
from aliquot.agent.publish.events import NodeEvents
from aliquot.agent.publish.metrics import UsageCollector
from aliquot.agent.publish.publisher import Parts, Publisher, keep_announcing
from aliquot.agent.publish.usage_routes import OtherAgents, UsageRoutes
from aliquot.agent.resize.resizer import Resizer
from aliquot.agent.state.cleanup import clean_up
from aliquot.agent.state.node_state import NodeState
from aliquot.agent.state.trimming import keep_trimmed
from aliquot.agent.trust.gate import TrustGate
from aliquot.agent.trust.history import History
from aliquot.agent.trust.metrics import ScrubCollector
from aliquot.agent.trust.scrubber import Scrubber
from aliquot.enforce.guard.history import Report
from aliquot.enforce.scrub.runner import scrub
from aliquot.kube.client import Client, Selection, field_value
from aliquot.kube.informer import Informer
from aliquot.kube.objects import live_pod, pods_on
from aliquot.kube.running_config import RunningConfig
from aliquot.model.config import Config
from aliquot.model.errors import BadInputError
from aliquot.model.names import MIG_LABEL
from aliquot.serving.access import Access
from aliquot.serving.lifetime import end_if_stuck, run_together
from aliquot.serving.status import Status

log = logging.getLogger(__name__)

# The kubelet waits for Allocate without a limit, and meanwhile acts on no probe and no pod.
STUCK_SECONDS = 60.0


async def run_agent(settings: AgentSettings) -> None:
    async with Client(settings.cluster) as client:
        changes = Changes()
        selection = Selection("nodes", f"metadata.name={field_value(settings.node)}")
        nodes = Informer(client, selection, OwnNode, changes.notify)
        await nodes.sync()
        if not nodes.items:
            raise BadInputError(f"there is no node {settings.node}; give its name with --node")
        if not (folder := settings.plugin_folder).is_dir():
            raise BadInputError(f"{folder} is missing; give the kubelet's --kubelet-dir")
        await run_together(nodes.run(), _Agent(client, settings, changes, nodes.items).run())


class _Agent:
    def __init__(
        self, client: Client, settings: AgentSettings, changes: Changes, nodes: dict[str, OwnNode]
    ) -> None:
        guard_only = settings.guard_only
        self._pods = Informer(client, pods_on(settings.node), live_pod, changes.notify)
        self._sharing = Sharing(client, settings.sharing, changes)
        self._monitor: Monitor | None = None
        toolkit = Toolkit(
            settings.state_folder, nodes[settings.node].info("containerRuntimeVersion")
        )
        source = Source(toolkit.generate, settings.ready_made_spec, self._sharing.flags)
        search = DriverSearch(settings.host_root, settings.driver_root)
        fixed_config = settings.config or (Config() if guard_only else None)

        def is_handed_over() -> bool:
            node = None if guard_only else nodes.get(settings.node)
            return bool(node and node.labels.get(MIG_LABEL) == "true")

        run_folder, notify = settings.run_folder, changes.notify
        self._context = Context(
            settings,
            client,
            changes,
            Status("it waits for the NVIDIA driver"),
            NodeEvents(client, settings.node, serves_requests=not guard_only),
            RunningConfig(client, settings.own_namespace, fixed_config, changes.notify),
            Hardware(search, None if guard_only else source, run_folder, notify, is_handed_over),
            self._pods.items,
            nodes,
            OtherPlugins(client, settings.node, settings.plugin_folder, changes),
        )

    async def run(self) -> None:
        context, settings = self._context, self._context.settings
        access = Access(context.client, settings.own_namespace)
        others = OtherAgents(context.client, settings.own_namespace)
        usage = UsageRoutes(access, settings.node, self._usage, others)
        reconcile = context.changes.reconcile
        async with context.status.serving(settings.address, access, usage.routes()) as port:
            if reason := under_way(context):
                log.info("%s; keeping off it meanwhile", reason)
                context.status.why_not_ready = reason
                await self._pods.sync()
                await run_together(self._pods.run(), reconcile(partial(sit_out, context)))
            await run_together(self._work(port), reconcile(partial(let_go_if_asked, context)))

    async def _work(self, port: int) -> None:
        context = self._context
        await self._sharing.sync()
        await context.hardware.wait_for_driver()
        await self._pods.sync()
        await context.config.sync()
        context.other_plugins.look_at_kubelet()
        await (self._guard_alone if context.settings.guard_only else self._serve_slices)(port)

    async def _watch(self, monitor: Monitor, port: int) -> None:
        """What the agent does in both of its modes."""
        context, self._monitor = self._context, monitor
        context.status.registry.register(UsageCollector(monitor.usage))
        await run_together(
            self._pods.run(),
            context.config.run(),
            context.other_plugins.follow_kubelet(),
            context.hardware.keep_current(),
            monitor.run(),
            keep_announcing(context, port),
        )

    async def _guard_alone(self, port: int) -> None:
        monitor = Monitor(self._context)
        log.info(
            "guarding the replicas of another device plugin; the guard is set to %s", monitor.mode
        )
        self._context.status.why_not_ready = ""
        await self._watch(monitor, port)

    async def _serve_slices(self, port: int) -> None:
        context, settings = self._context, self._context.settings
        folder = MpsFolder(settings.run_folder, context.hardware.root.path)
        mps = MpsCards(folder, context.pods, context.changes)
        gate = _trust_gate(context, mps)
        state = NodeState(context, gate, mps)
        mig = MigInstances(context, gate.catch_up)
        await mig.mend(state.snapshot().admitted)
        plugin = DevicePlugin(settings.plugin_folder, HandOff(context, state, mig))
        parker = NodeParker(context, state)
        monitor = Monitor(context, state, mps.end_client, parker.end_restored)
        check = LimiterCheck(context, monitor)
        publisher = Publisher(context, Parts(plugin, monitor, check, self._sharing, gate, mps, mig))
        await context.other_plugins.dra.sync()
        serving = asyncio.create_task(
            run_together(
                self._watch(monitor, port),
                context.other_plugins.dra.run(),
                context.changes.reconcile(partial(clean_up, context, state)),
                gate.run(state.snapshot),
                Resizer(context, state, monitor).run(),
                parker.run(lambda: monitor.guard.history.states),
                DraDriver(context).run(),
                keep_trimmed(state.limiter_files),
                *(part.run() for part in (self._sharing, mps, mig, check, publisher)),
                stay_registered(plugin, context.changes),
                end_if_stuck(STUCK_SECONDS),
            )
        )
        try:
            await asyncio.shield(serving)
        finally:
            await publisher.announce_stop()
            if not serving.done():
                seated = wait_until_seated(context.pods, settings.plugin_folder)
                await asyncio.gather(seated, parker.come_to_rest())
            serving.cancel()
            await asyncio.wait([serving])

    def _usage(self) -> Report:
        if self._monitor is None:
            raise web.HTTPServiceUnavailable(text=self._context.status.why_not_ready)
        return self._monitor.usage()


def _trust_gate(context: Context, mps: MpsCards) -> TrustGate:
    hardware = context.hardware
    history = History(context.settings.state_folder, hardware.layout)
    metrics = ScrubCollector(context, history.unscrubbed())
    context.status.registry.register(metrics)
    scrubber = Scrubber(history, partial(scrub, driver_root=hardware.root.path), metrics.report)
    return TrustGate(history, scrubber, hardware, mps)
