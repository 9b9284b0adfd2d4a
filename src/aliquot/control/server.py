"""Puts `aliquot control` together."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aliquot.control.autoscalers import AutoscalerMarks
from aliquot.control.certificates.keeper import CertificateKeeper
from aliquot.control.pools.provisioner import Provisioner
from aliquot.control.scheduler.broken_gangs import BrokenGangs
from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.extender import Extender
from aliquot.control.scheduler.leadership import Leadership
from aliquot.control.scheduler.metrics import PendingCollector
from aliquot.control.scheduler.nominations import Nominations
from aliquot.control.scheduler.overbooked import Overbooked
from aliquot.control.scheduler.pod_groups import PodGroups
from aliquot.control.scheduler.preemption import Preemptor
from aliquot.control.scheduler.requeue import Requeuer
from aliquot.control.scheduler.resizer import Resizer
from aliquot.control.scheduler.waking import wake_waiting_pods
from aliquot.control.stalled import Stalled
from aliquot.control.webhook.claims import ClaimFront
from aliquot.control.webhook.handlers import Webhook
from aliquot.control.webhook.limit_ranges import LIMIT_RANGES, LimitRanges, live_range
from aliquot.kube.client import Client, until_served
from aliquot.kube.informer import Informer
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.lease import read_term
from aliquot.kube.objects import (
    NAMESPACES,
    NODES,
    OTHER_PODS,
    OUR_PODS,
    QUOTAS,
    LiveNode,
    live_namespace,
    live_node,
    live_pod,
    live_quota,
    other_pod,
)
from aliquot.kube.running_config import publish_config
from aliquot.kube.transport import AiohttpTransport
from aliquot.model.config import Config
from aliquot.model.pod import LivePod
from aliquot.serving.access import Access
from aliquot.serving.http import listening
from aliquot.serving.lifetime import Job, run_together
from aliquot.serving.status import Address, Status
from aliquot.serving.tls import CertificateFolder

log = logging.getLogger(__name__)

# The extender has no authentication, so only its own pod may reach it.
EXTENDER_HOST = "127.0.0.1"
CHORE_INTERVAL_SECONDS = 0.5
WEBHOOK_DRAIN_SECONDS = 3.0


class ControlSettings(NamedTuple):
    cluster: ClusterChoice
    config: Config
    own_namespace: str
    address: Address
    tls_folder: Path | None  # None keeps a certificate of its own
    tls_turn: timedelta
    webhook_host: str | None
    webhook_port: int
    extender_port: int


async def run_control(settings: ControlSettings) -> None:
    status = Status("it has not listed the cluster's pods yet")
    async with (
        Client(settings.cluster, AiohttpTransport) as client,
        # A burst of binds takes every connection of the first.
        Client(settings.cluster, AiohttpTransport) as lease_client,
        # Any pod can call the webhook, which then reads a namespace. No bind waits for that.
        Client(settings.cluster, AiohttpTransport) as webhook_client,
        status.serving(settings.address, Access(client, settings.own_namespace)),
    ):
        cache = Cache(settings.config, time.monotonic, time_of_day=time.time)
        pod_groups, broken_gangs = PodGroups(client, cache), BrokenGangs(client, cache, time.time)
        nominations = Nominations(cache, time.time)
        resizer = Resizer(client, cache, time.monotonic)
        overbooked = Overbooked(client, nominations.pods)
        stalled = Stalled(client, nominations.pods)
        requeuer = Requeuer(client, settings.own_namespace, nominations.pods, time.monotonic)
        marks = AutoscalerMarks(client, settings.config.pools)
        provisioner = Provisioner(client, settings.own_namespace, cache, nominations, time.time)

        def see_node(name: str, node: LiveNode | None) -> None:
            cache.see_node(name, node)
            overbooked.see_node(name, node)
            stalled.see_node(name, node)
            requeuer.see_node(name, node)

        def see_pod(uid: str, pod: LivePod | None) -> None:
            cache.see_pod(uid, pod)
            nominations.see_pod(uid, pod)
            resizer.see_pod(uid, pod)
            pod_groups.see_pod(pod)
            broken_gangs.see_pod(uid, pod)
            marks.see_pod(uid, pod)
            provisioner.see_pod(uid, pod)

        nodes = Informer(client, NODES, live_node, see_node)
        pods = Informer(client, OUR_PODS, live_pod, see_pod, cache.see_full_list)
        quotas = Informer(client, QUOTAS, live_quota, cache.see_quota)
        namespaces = Informer(client, NAMESPACES, live_namespace, cache.see_namespace)
        # These only steer packing, so no decision waits for them.
        others = Informer(client, OTHER_PODS, other_pod, cache.see_other_pod)
        ranges = LimitRanges()
        limit_ranges = Informer(client, LIMIT_RANGES, live_range, ranges.see)
        term = partial(read_term, lease_client, settings.own_namespace)
        sources = nodes, quotas, namespaces, pods
        leadership = Leadership(socket.gethostname(), term, sources, time.monotonic)
        await leadership.sync()
        await pod_groups.sync()
        await limit_ranges.sync()
        certificate = (
            CertificateFolder(settings.tls_folder)
            if settings.tls_folder
            else CertificateKeeper(client, settings.own_namespace, settings.tls_turn)
        )
        await until_served(certificate.sync)
        await publish_config(client, settings.own_namespace, settings.config)
        claims = ClaimFront(webhook_client, settings.own_namespace, settings.config)
        await claims.sync()
        status.registry.register(PendingCollector(cache, lambda: leadership.is_leading))
        webhook = status.timed(Webhook(webhook_client, cache.placer, ranges, claims).routes())
        preemptor = Preemptor(client, cache, nominations)
        verbs = Extender(client, cache, preemptor, before_bind=provisioner.before_bind).routes()
        extender = status.timed(leadership.guarding(verbs))
        async with (
            listening(
                webhook,
                settings.webhook_host,
                settings.webhook_port,
                certificate.identity.context,
                WEBHOOK_DRAIN_SECONDS,
            ),
            listening(extender, EXTENDER_HOST, settings.extender_port),
        ):
            log.info("serving %d nodes and %d pods", len(cache.ledger.nodes), len(pods.items))
            status.why_not_ready = ""
            try:
                await run_together(
                    leadership.run(),
                    certificate.run(),
                    others.run(),
                    pod_groups.run(),
                    limit_ranges.run(),
                    claims.run(),
                    resizer.run(lambda: leadership.is_leading),
                    marks.run(lambda: leadership.is_leading),
                    provisioner.run(lambda: leadership.is_leading),
                    _while_leading(
                        leadership, partial(wake_waiting_pods, client, cache, nominations)
                    ),
                    _while_leading(leadership, overbooked.evict_reported),
                    _while_leading(leadership, stalled.wake),
                    _while_leading(leadership, requeuer.requeue),
                    _while_leading(leadership, broken_gangs.evict),
                )
            finally:
                status.why_not_ready = "it is stopping"


async def _while_leading(leadership: Leadership, chore: Callable[[], Job]) -> None:
    while True:
        await asyncio.sleep(CHORE_INTERVAL_SECONDS)
        if leadership.is_leading:
            await chore()
