"""The scheduler extender: `Cache`, in kube-scheduler's words."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web

from aliquot.control.scheduler.cache import Cache
from aliquot.control.scheduler.decisions import LONGEST_SECONDS
from aliquot.control.scheduler.gangs import BIND_SECONDS, Attempt
from aliquot.control.scheduler.pacing import Batches
from aliquot.control.scheduler.preemption import Preemptor
from aliquot.kube.client import ApiError, Client, Object, object_path
from aliquot.kube.objects import limits_of, live_namespace, live_pod
from aliquot.model.bounds import why_no_room, why_too_large
from aliquot.model.codec import encode
from aliquot.model.names import ASSIGNMENT_ANNOTATION, GANG_MEMBER, SEAT
from aliquot.model.pod import LivePod
from aliquot.placement.filter.effort import OutOfTime
from aliquot.placement.queue.kept_room import PREFIX
from aliquot.serving.http import json_response, read_json

log = logging.getLogger(__name__)

TOP_SCORE = 10
# The gap keeps the scheduler on the node that is held, unless the pod prefers another.
RUNNER_UP_SCORE = 5
# Binds that arrive together cost the API server and etcd a quarter less CPU time.
SECONDS_BETWEEN_BINDS = 0.1
# The scheduler asks again every 10 s while anything changes, and other pods wait for the answer.
SET_ASIDE_SECONDS = 240.0
TOO_SLOW = (
    f"choosing a place took more than {LONGEST_SECONDS:g} s, and was given up for some minutes; "
    "fewer containers or a nodeSelector would make it easier"
)


class Candidates(msgspec.Struct, rename="pascal"):
    pod: Object
    node_names: list[str]


class Choice(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    pod_uid: str = msgspec.field(name="PodUID")
    node: str


class Proposal(msgspec.Struct, rename="pascal"):
    """Whom the scheduler would evict on each node, for what its own rules find lacking."""

    pod: Object
    node_name_to_meta_victims: dict[str, Object]


class Extender:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        preemptor: Preemptor,
        clock: Callable[[], float] = time.monotonic,
        before_bind: Callable[[str, str], Awaitable[None]] | None = None,
    ) -> None:
        """`before_bind` gets the pod's UID and its node."""
        self._before_bind = before_bind
        self._clock = clock
        self._decide = cache.decisions.make
        self._too_slow: dict[str, float] = {}  # by UID: until when
        self._client = client
        self._cache = cache
        self._preemptor = preemptor
        self._binds = Batches(SECONDS_BETWEEN_BINDS)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/filter", self._filter),
            web.post("/prioritize", self._prioritize),
            web.post("/prioritize-host", self._prioritize_host),
            web.post("/preempt", self._preempt),
            web.post("/bind", self._bind),
            web.get("/books", self._show_bookings),
            web.get("/kept", self._show_kept_room),
        ]

    async def _filter(self, request: web.Request) -> web.Response:
        candidates = await read_json(request, Candidates)
        try:
            pod = await self._in_its_namespaces_domain(live_pod(candidates.pod))
        except ApiError as error:
            # Unlike after a refusal, the scheduler then tries again by itself.
            return json_response({"Error": f"aliquot: {error}"})
        offer = await self._offer(pod, candidates)
        if isinstance(offer, list):
            return json_response({"NodeNames": offer})
        # One text for all nodes, which the scheduler's event then shows once.
        # It takes that text for a format, and would garble a percent sign.
        reasons = dict.fromkeys(candidates.node_names, f"aliquot: {offer}".replace("%", " percent"))
        return json_response({"NodeNames": [], "FailedAndUnresolvableNodes": reasons})

    async def _offer(self, pod: LivePod, candidates: Candidates) -> list[str] | str:
        problem = self._why_not_placeable(pod, candidates.pod)
        if problem is None:
            try:
                return await self._preemptor.offer(pod, candidates.node_names)
            except OutOfTime:
                problem = self._give_up(pod)
        self._cache.set_aside(pod.key)
        return problem

    def _why_not_placeable(self, pod: LivePod, raw: Object) -> str | None:
        """Admission refuses a pod that is too large, but an earlier release's did not."""
        if pod.request is None:
            keys = dict(limits_of(raw))
            is_a_member = GANG_MEMBER in keys and SEAT not in keys
            return (
                None if is_a_member else "the pod has no Request that can be read; create it again"
            )
        if self._too_slow.get(pod.key, -math.inf) > self._clock():
            return TOO_SLOW
        return why_too_large(pod.request) or why_no_room(
            raw["metadata"]["annotations"], pod.request
        )

    def _give_up(self, pod: LivePod) -> str:
        now = self._clock()
        self._too_slow = {uid: until for uid, until in self._too_slow.items() if until > now}
        self._too_slow[pod.key] = now + SET_ASIDE_SECONDS
        fields = {"namespace": pod.namespace, "pod": pod.name}
        log.warning("gave up a decision that took too long", extra={"fields": fields})
        return TOO_SLOW

    async def _in_its_namespaces_domain(self, pod: LivePod) -> LivePod:
        """Either the label has changed since the pod was made, or our watch is behind."""
        if pod.request is None or self._cache.placer.domains.is_current(pod.info):
            return pod
        now = live_namespace(await self._client.get(object_path("namespaces", pod.namespace)))
        return pod._replace(request=pod.request.in_domain(now.trust_domain))

    async def _prioritize(self, request: web.Request) -> web.Response:
        candidates = await read_json(request, Candidates)
        ranking = self._cache.ranking(candidates.pod["metadata"]["uid"])
        scores = [TOP_SCORE, *range(RUNNER_UP_SCORE, 0, -1)]
        offered = set(candidates.node_names)
        best = (node for node in ranking if node in offered)
        return json_response([{"Host": n, "Score": s} for n, s in zip(best, scores, strict=False)])

    async def _prioritize_host(self, request: web.Request) -> web.Response:
        candidates = await read_json(request, Candidates)
        pod = live_pod(candidates.pod)
        best: list[str] = []
        with suppress(OutOfTime):  # The pod is placed without our advice.
            if not pod.request:
                best = await self._decide(partial(self._cache.suggest, pod, candidates.node_names))
        return json_response([{"Host": node, "Score": TOP_SCORE} for node in best])

    async def _preempt(self, request: web.Request) -> web.Response:
        proposal = await read_json(request, Proposal)
        pod = live_pod(proposal.pod)
        useful: dict[str, Object] = {}
        if not self._why_not_placeable(pod, proposal.pod):
            try:
                useful = await self._decide(partial(self._useful, pod, proposal))
                if not useful:
                    await self._preemptor.make_room(pod, list(proposal.node_name_to_meta_victims))
            except OutOfTime:
                self._give_up(pod)
        return json_response({"NodeNameToMetaVictims": useful})

    def _useful(self, pod: LivePod, proposal: Proposal) -> dict[str, Object]:
        with self._cache.placer.deciding():
            return {
                node: victims
                for node, victims in proposal.node_name_to_meta_victims.items()
                if self._preemptor.approves(pod, node, [v["UID"] for v in victims["Pods"] or ()])
            }

    async def _bind(self, request: web.Request) -> web.Response:
        problem = await self._place(await read_json(request, Choice))
        return json_response({"Error": f"aliquot: {problem}" if problem else ""})

    async def _place(self, choice: Choice) -> str | None:
        try:
            commit = partial(self._cache.commit_with_its_gang, choice.pod_uid, choice.node)
            assignment, attempt = await self._decide(commit)
        except OutOfTime:
            return TOO_SLOW
        if isinstance(assignment, str):
            return assignment
        if attempt and (problem := await self._wait_for_the_others(attempt)):
            return problem
        pod = {
            "name": choice.pod_name,
            "namespace": choice.pod_namespace,
            "uid": choice.pod_uid,
            "annotations": {ASSIGNMENT_ANNOTATION: encode(assignment)} if assignment.slices else {},
        }
        await self._binds.join()
        if self._before_bind:
            await self._before_bind(choice.pod_uid, choice.node)
        try:
            await self._client.bind(pod, choice.node)
        except ApiError as error:
            if error.had_no_effect:
                self._cache.bind_failed(choice.pod_uid)
            return str(error)
        self._cache.bind_succeeded(choice.pod_uid)
        fields = {"namespace": choice.pod_namespace, "pod": choice.pod_name, "node": choice.node}
        log.info("placed a pod", extra={"fields": fields})
        return None

    async def _wait_for_the_others(self, attempt: Attempt) -> str | None:
        outcome = asyncio.wrap_future(attempt.outcome)
        await asyncio.wait([outcome], timeout=BIND_SECONDS)
        if not outcome.done():
            self._cache.call_off(attempt)
        return await asyncio.shield(outcome)

    async def _show_bookings(self, request: web.Request) -> web.Response:
        """For each node, each pod's Assignment by UID."""

        def books() -> web.Response:
            nodes = self._cache.ledger.nodes.items()
            return json_response(
                {
                    name: {
                        key: given for key, given in node.pods.items() if not key.startswith(PREFIX)
                    }
                    for name, node in nodes
                }
            )

        return await self._decide(books)

    async def _show_kept_room(self, request: web.Request) -> web.Response:
        """By UID, the Assignment that each waiting pod is to get."""

        def places() -> web.Response:
            rooms = (self._cache.kept.draining | self._cache.kept.firm).values()
            return json_response({p.pod.key: p.assignment for k in rooms for p in k.room.places})

        return await self._decide(places)
