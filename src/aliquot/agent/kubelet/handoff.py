"""From a seat that the kubelet is about to use to that container's own Allocation."""

import asyncio
import logging
from collections.abc import Mapping, Set
from functools import partial

from aliquot.admission.forms import aliyun
from aliquot.agent.context import Context
from aliquot.agent.devices import cdi
from aliquot.agent.kubelet.checkpoint import read_seatings
from aliquot.agent.mig.instances import MigInstances
from aliquot.agent.mig.partitioner import PlaceTakenError
from aliquot.agent.state.cleanup import is_running, list_and_unprepare
from aliquot.agent.state.node_state import ConflictError, CrowdedError, NodeState
from aliquot.agent.trust.gate import ScrubRunsError
from aliquot.host.polling import comes_true
from aliquot.model.errors import UnavailableError
from aliquot.model.pod import LivePod

log = logging.getLogger(__name__)

# containerd learns of a new spec from a file watch. If it misses one, the pod backs off.
SPEC_PICKUP_SECONDS = 0.05
# The kubelet gives a call 30 s. After an error it comes back, but only some 10 s later.
WAIT_SECONDS = 20.0

Tokens = dict[str, str | None]  # of their CDI devices, by container


def may_be_starting(in_order: list[str], prepared: Set[str], completed: Set[str]) -> list[str]:
    """An init container passes its seat on, and the kubelet names only the seat.

    So it is the next one, or else the first that has not completed starts again. The pod's status
    can be behind, and one new container for each start is never too few.
    """
    fresh = next((name for name in in_order if name not in prepared), None)
    again = next((name for name in in_order if name not in completed), in_order[-1])
    return [name for name in in_order if name in (fresh, again)]


class HandOff:
    def __init__(self, context: Context, state: NodeState, mig: MigInstances) -> None:
        self._mig = mig
        self._context = context
        self._state = state

    async def prepare(self, seats: set[str]) -> None:
        """Prepares the container that is starting with one of these seats."""
        with self._context.status.timing("prepare"):
            try:
                await self._prepare_in_free_room(seats)
            except ScrubRunsError as error:
                await asyncio.wait([error.job], timeout=WAIT_SECONDS)
                await self._prepare_in_free_room(seats)
            except CrowdedError as error:
                has_room = partial(self._state.has_its_room, error.pod_uid)
                await comes_true(has_room, WAIT_SECONDS)
                await self._prepare_in_free_room(seats)
            await asyncio.sleep(SPEC_PICKUP_SECONDS)

    async def _prepare_in_free_room(self, seats: set[str]) -> None:
        by_pod: dict[str, Tokens] = {}
        for seating in read_seatings(self._context.settings.plugin_folder):
            if seating.seats & seats:
                token = next(filter(None, map(cdi.device_token, seating.cdi_devices)), None)
                by_pod.setdefault(seating.pod_uid, {})[seating.container] = token
        pods = self._context.pods
        if not by_pod.keys() <= pods.keys():
            pods = await list_and_unprepare(self._context, self._state)
        try:
            await self._prepare_pods(by_pod, pods)
        except (ConflictError, PlaceTakenError):
            await self._prepare_pods(by_pod, await list_and_unprepare(self._context, self._state))

    async def _prepare_pods(self, by_pod: dict[str, Tokens], pods: Mapping[str, LivePod]) -> None:
        self._state.mend(pods)
        live = [pods[uid] for uid in by_pod if uid in pods and not pods[uid].finished]
        if not live:
            raise UnavailableError("no pod of aliquot's scheduler has this seat; create it anew")
        for pod in live:
            await self._prepare_pod(self._state.snapshot().as_admitted(pod), by_pod[pod.key])

    async def _prepare_pod(self, pod: LivePod, tokens: Tokens) -> None:
        assignment, hardware = pod.assignment, self._context.hardware
        order = dict.fromkeys(s.container for s in assignment.slices) if assignment else {}
        seated = {name: token for name in order if (token := tokens.get(name))}
        if not (assignment and pod.request) or len(seated) < len(tokens):
            raise UnavailableError(
                f"container {min(tokens.keys() - seated.keys() or tokens)} of "
                f"{pod.namespace}/{pod.name} was given no GPU by aliquot's scheduler; "
                "create the pod anew"
            )
        due = self._due(pod, seated)
        await hardware.wait_for_spec({s.uuid for s in assignment.slices if s.container in due})
        if any(piece.place for piece in assignment.slices):
            self._state.check_room(pod.key, assignment)
            await self._mig.make(pod.key, assignment)
        for name in due:
            await self._replace_old_limiter(pod.key, name)
            form = next((c.form for c in pod.request.containers if c.name == name), "")
            variables = aliyun.variables(form, name, assignment, hardware.inventory)
            self._state.prepare(pod, assignment, name, seated[name], variables)
            fields = {"namespace": pod.namespace, "pod": pod.name, "container": name}
            log.info("prepared a container", extra={"fields": fields})

    async def _replace_old_limiter(self, pod_uid: str, container: str) -> None:
        """The kubelet starts a pod's containers one at a time, so none is being created now. One
        that has no process gets the limiter of the spec that is written next."""
        if not (
            self._state.can_resize(pod_uid, container)
            or await asyncio.to_thread(is_running, pod_uid, container)
        ):
            self._state.limiter_files.forget_old_limiter(pod_uid, container)

    def _due(self, pod: LivePod, seated: Mapping[str, str]) -> list[str]:
        prepared = {n for n, token in seated.items() if self._state.is_prepared(pod.key, token)}
        starting = may_be_starting(list(seated), prepared, pod.completed)
        files = self._state.limiter_files
        return [name for name in seated if name in starting or files.can_grow(pod.key, name)]
