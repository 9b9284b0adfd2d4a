"""From a seat that the kubelet is about to use to that container's own Assignment."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aliquot.admission.forms import aliyun
from aliquot.agent.devices import cdi
from aliquot.agent.devices.hardware import Hardware
from aliquot.agent.kubelet.checkpoint import Seating, read_seatings
from aliquot.agent.mps.cards import MpsCards
from aliquot.agent.state.checkpoint import ConflictError
from aliquot.agent.state.node_state import Containers, Extras
from aliquot.agent.state.survivors import pods_with_processes
from aliquot.agent.state.trimming import keep_trimmed
from aliquot.agent.trust.gate import Changeover, ScrubRunsError
from aliquot.kube.client import ApiError, Client
from aliquot.kube.objects import LivePod, live_pod, pods_on
from aliquot.model.assignment import Assignment
from aliquot.model.errors import UnavailableError
from aliquot.placement.filter.fit import overbooked_gpu
from aliquot.serving.lifetime import run_together, wait_at_most

log = logging.getLogger(__name__)

TIDY_INTERVAL_SECONDS = 2.0
# containerd learns of a new spec from a file watch. If it misses one, the pod backs off.
SPEC_NOTICE_SECONDS = 0.05
# The kubelet gives a call 30 s. After an error it comes back, but only some 10 s later.
SCRUB_WAIT_SECONDS = 20.0


class Means(NamedTuple):
    containers: Containers
    hardware: Hardware
    mps: MpsCards
    changeover: Changeover
    may_burst: Callable[[], bool]


def may_be_starting(in_order: list[str], prepared: Set[str], completed: Set[str]) -> list[str]:
    """An init container passes its seat on, and the kubelet names only the seat.

    So it is the next one, or else the first that has not completed starts again. The pod's status
    can be behind, and one new container for each start is never too few.
    """
    fresh = next((name for name in in_order if name not in prepared), None)
    again = next((name for name in in_order if name not in completed), in_order[-1])
    return [name for name in in_order if name in (fresh, again)]


class HandOff:
    def __init__(
        self,
        client: Client,
        node: str,
        plugin_folder: Path,
        pods: Mapping[str, LivePod],
        means: Means,
    ) -> None:
        self._client = client
        self._selection = pods_on(node)
        self._plugin_folder = plugin_folder
        self._containers, self._hardware, self._mps, self._changeover, self._may_burst = means
        self._admitted = self._containers.admitted
        self._pods_changed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._pods = pods
        self._overbooking: set[str] = set()
        self.on_overbooking: Callable[[], None] = lambda: None

    @property
    def overbooking(self) -> tuple[str, ...]:
        """The pods that waiting will not help, for `control` to evict."""
        return tuple(sorted(filter(self._is_live, self._overbooking)))

    def recheck(self) -> None:
        self._pods_changed.set()

    async def prepare(self, seats: set[str]) -> None:
        """Prepares the container that is starting with one of these seats."""
        try:
            await self._prepare_in_turn(seats)
        except ScrubRunsError as error:
            await asyncio.wait([error.job], timeout=SCRUB_WAIT_SECONDS)
            await self._prepare_in_turn(seats)
        self.recheck()
        await asyncio.sleep(SPEC_NOTICE_SECONDS)

    async def _prepare_in_turn(self, seats: set[str]) -> None:
        async with self._turn:
            seatings = [s for s in read_seatings(self._plugin_folder) if s.seats & seats]
            pods = self._pods
            if any(seating.pod_uid not in pods for seating in seatings):
                pods = await self._list_and_tidy()
            try:
                self._prepare_next(seatings, pods)
            except ConflictError:
                self._prepare_next(seatings, await self._list_and_tidy())

    def _prepare_next(self, seatings: list[Seating], pods: Mapping[str, LivePod]) -> None:
        self._mend_records(pods)
        tokens: dict[str, dict[str, str | None]] = {}
        for seating in seatings:
            if seating.pod_uid in pods and not pods[seating.pod_uid].finished:
                token = next(filter(None, map(cdi.device_token, seating.cdi_devices)), None)
                tokens.setdefault(seating.pod_uid, {})[seating.container] = token
        if not tokens:
            raise UnavailableError("no pod of aliquot's scheduler has this seat; create it anew")
        for uid, by_container in tokens.items():
            self._prepare_in(pods[uid], by_container)

    def _prepare_in(self, pod: LivePod, tokens: Mapping[str, str | None]) -> None:
        assignment = pod.assignment
        order = dict.fromkeys(s.container for s in assignment.slices) if assignment else {}
        seated = {name: token for name in order if (token := tokens.get(name))}
        if not (assignment and pod.request) or len(seated) < len(tokens):
            raise UnavailableError(
                f"container {min(tokens.keys() - seated.keys() or tokens)} of "
                f"{pod.namespace}/{pod.name} was given no GPU by aliquot's scheduler; "
                "create the pod anew"
            )
        inventory = self._hardware.inventory
        try:
            self._admitted.check(pod.key, assignment, inventory)
        except ConflictError:
            self._report(pod.key, self._overbooks(pod.key, assignment))
            raise
        self._report(pod.key, False)
        self._changeover.clear_for(pod, assignment)
        prepared = {
            n for n, token in seated.items() if self._containers.is_prepared(pod.key, token)
        }
        starting = may_be_starting(list(seated), prepared, pod.completed)
        can_grow = partial(self._containers.limiter_files.can_grow, pod.key)
        for name in [name for name in seated if name in starting or can_grow(name)]:
            form = next((c.form for c in pod.request.containers if c.name == name), "")
            variables = aliyun.variables(form, name, assignment, inventory)
            extras = Extras(variables, self._mps.mounts_for(assignment.of(name)), self._may_burst())
            self._admitted.add(pod.key, assignment)
            self._containers.prepare(pod.key, name, seated[name], self._hardware.base_spec, extras)
            fields = {"namespace": pod.namespace, "pod": pod.name, "container": name}
            log.info("prepared a container", extra={"fields": fields})

    def _mend_records(self, pods: Mapping[str, LivePod]) -> None:
        self._admitted.mend(lambda uid: pods[uid].assignment if uid in pods else None)

    def _overbooks(self, uid: str, assignment: Assignment) -> bool:
        """Not if it has run before, or if those in its way are ending."""
        admitted = self._admitted.assignments
        staying = (a for k, a in admitted.items() if k in self._pods and self._pods[k].is_staying)
        inventory = self._hardware.inventory
        return uid not in admitted and bool(overbooked_gpu(assignment, staying, inventory))

    def _report(self, uid: str, overbooks: bool) -> None:
        if overbooks != (uid in self._overbooking):
            self._overbooking = set(filter(self._is_live, self._overbooking)) - {uid}
            if overbooks:
                self._overbooking.add(uid)
            self.on_overbooking()

    async def keep_tidy(self) -> None:
        await run_together(self._remove_ended_pods(), keep_trimmed(self._containers.limiter_files))

    async def _remove_ended_pods(self) -> None:
        while True:
            try:
                self._mend_records(self._pods)
                if await self._ended(self._pods):
                    async with self._turn:
                        await self._list_and_tidy()
            except (ApiError, OSError, UnavailableError) as error:
                log.warning("cannot remove the files of ended pods yet: %s", error)
            is_tidy = all(map(self._is_live, self._containers.pod_uids()))
            await wait_at_most(None if is_tidy else TIDY_INTERVAL_SECONDS, self._pods_changed)

    def _is_live(self, uid: str) -> bool:
        return uid in self._pods and not self._pods[uid].finished

    async def _list_and_tidy(self) -> dict[str, LivePod]:
        """Our copy may be behind, so nothing is removed on its word alone."""
        listed, _ = await self._client.list(self._selection, live_pod)
        pods = {pod.key: self._admitted.filled_in(pod) for pod in listed}
        for uid in await self._ended(pods):
            self._containers.remove(uid)
        return pods

    async def _ended(self, pods: Mapping[str, LivePod]) -> set[str]:
        """A pod that is deleted by force, or failed by a restarted kubelet, runs on for a while."""
        over = {uid for uid in self._containers.pod_uids() if uid not in pods or pods[uid].finished}
        return over and over - await asyncio.to_thread(pods_with_processes, over)
