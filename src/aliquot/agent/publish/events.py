"""Tells pods' owners and the node's administrator what the guard and the scrub have found."""

import logging
from collections.abc import Mapping

from aliquot.agent.monitor.guard_thread import CardStatus, GuardInput
from aliquot.agent.monitor.tenants import who_is
from aliquot.agent.trust.scrubber import Outcome
from aliquot.enforce.guard.advice import framework_caps, what_happened
from aliquot.enforce.guard.guard import Finding
from aliquot.enforce.guard.verdicts import Who
from aliquot.kube.client import Client
from aliquot.kube.events import Event, Recorder, Subject
from aliquot.model import reasons
from aliquot.model.asking import how_to_ask
from aliquot.model.conditions import Condition
from aliquot.model.duration import duration_text
from aliquot.model.inventory import Gpu
from aliquot.model.names import GROW_TO_ANNOTATION, RECLAIM_AFTER_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.quantity import MIB
from aliquot.model.request import Request
from aliquot.model.sizing import enough_mib
from aliquot.model.trust import Scrubbed

log = logging.getLogger(__name__)

_MOVE = " Delete this pod to have it placed on another card."
_STILL_OFFERED = " Whether new pods get this card is up to the node's device plugin."
_REASONS = {
    "ended": reasons.ENDED,
    "would-end": reasons.WOULD_END,
    "near-limit": reasons.NEAR_LIMIT,
    "unbooked": reasons.UNBOOKED,
    "spared": reasons.SPARED,
    "bypassed": reasons.LIMITER_MISSING,
}


class NodeEvents:
    def __init__(self, client: Client, node: str, serves_requests: bool) -> None:
        """`serves_requests` is false beside another plugin, where our keys would get nothing."""
        self._recorder = Recorder(client)
        self._node = Subject("Node", "", node, node)
        self._serves_requests = serves_requests

    def about_missing_limiter(self, pod: LivePod, container: str, problem: str) -> None:
        message = f"container {container} runs without the limiter: {problem}"
        self._tell(who_is(pod, container), reasons.LIMITER_MISSING, message)

    def about_refusals(
        self, pod: LivePod, container: str, gpu: Gpu, size_mib: int, count: int, needed_mib: int
    ) -> None:
        """`needed_mib` is 0 if it is not known. Both figures are the container's own word."""
        times = "once" if count == 1 else f"{count} times"
        refused = (
            f"Container {container} was refused GPU memory {times}, which its program saw as "
            "CUDA's out-of-memory error."
        )
        if 0 < needed_mib <= size_mib:
            message = f"{refused} Its slice now has {size_mib} MiB, enough for the last call."
            self._tell(who_is(pod, container), reasons.REFUSED, message, gpu)
            return
        needed = f", and the last call needed {needed_mib} MiB" * bool(needed_mib)
        sentences = [f"{refused} Its slice has {size_mib} MiB{needed}."]
        wanted_mib = min(enough_mib(max(needed_mib, size_mib)), gpu.usable_mib)
        grow_to_mib = pod.request and pod.request.grow_to_mib
        if max(needed_mib, size_mib + 1) > gpu.usable_mib:
            sentences.append(f"Its card has only {gpu.usable_mib} MiB, so it needs a larger one.")
        else:
            if grow_to_mib:
                limit = f"its {GROW_TO_ANNOTATION} is {grow_to_mib}Mi"
                lack = "there was no room or quota for that, or no answer in time"
                why = limit if needed_mib > grow_to_mib else lack
                sentences.append(f"It did not grow, since {why}.")
            sentences.append(f"Ask for {how_to_ask(wanted_mib, pod.request, container)}.")
        sentences.append(framework_caps(size_mib, size_mib, gpu.context_mib))
        self._tell(who_is(pod, container), reasons.REFUSED, " ".join(sentences), gpu)

    def about_raise(self, pod: LivePod, container: str, size_mib: int) -> None:
        message = (
            f"The slice of container {container} was raised to {size_mib} MiB, "
            "enough for the last call that it was refused."
        )
        self._tell(who_is(pod, container), reasons.RAISED, message)

    def about_idleness(self, pod: LivePod, after_seconds: int) -> None:
        message = (
            f"This pod is not using its GPU. Once that has lasted {duration_text(after_seconds)}, "
            f"as its {RECLAIM_AFTER_ANNOTATION} says, it may be evicted for a pod that waits. "
            "Any work on the GPU starts that time again."
        )
        self._tell(who_is(pod, ""), reasons.IDLE, message)

    def about_end_of_idleness(self, pod: LivePod) -> None:
        message = "This pod no longer counts as idle, and keeps its GPU."
        self._tell(who_is(pod, ""), reasons.NOT_IDLE, message)

    def about_parking(self, pod: LivePod, container: str, reason: str, message: str) -> None:
        self._tell(who_is(pod, container), reason, message)

    def about_stuck_instance(self, text: str) -> None:
        self._tell(None, reasons.INSTANCE_STUCK, f"On node {self._node.name}, {text}.")

    def about(
        self, finding: Finding, gpu: Gpu, has_driver_limit: bool, request: Request | None
    ) -> None:
        tenant = finding.tenant
        subject = f"Container {tenant.who.container}" if tenant.who.container else "A container"
        sentences = [what_happened(finding, subject, f"GPU {gpu.label}")]
        if finding.kind != "bypassed":
            sentences.append(self._advice(finding, gpu, request))
        if finding.kind not in ("bypassed", "unbooked"):
            sees_slice = tenant.sees_slice or has_driver_limit
            total_mib = tenant.limit_mib if sees_slice else gpu.usable_mib
            sentences.append(framework_caps(tenant.limit_mib, total_mib, gpu.context_mib))
        self._tell(tenant.who, _REASONS[finding.kind], " ".join(sentences), gpu)

    def about_changes(
        self, before: Mapping[str, CardStatus], now: Mapping[str, CardStatus], guarded: GuardInput
    ) -> None:
        for gpu in (gpu for gpu in guarded.gpus if gpu.uuid in now):
            old, new = before.get(gpu.uuid, CardStatus()), now[gpu.uuid]
            card = f"GPU {gpu.label} of node {self._node.name}"
            if new.blind != old.blind:
                reason, message = reasons.SEEING, f"The guard sees {card}."
                if new.blind:
                    reason = reasons.BLIND
                    message = f"The guard is blind on {card}, and ends nothing: {new.blind}."
                self._tell(None, reason, message, gpu)
            if bool(new.trouble) != bool(old.trouble):
                self._tell_everyone_on(gpu, card, new.trouble, guarded)
            if new.crowding_mib and not old.crowding_mib:
                self._tell_of_crowding(gpu, card, new.crowding_mib, guarded)
            if new.last_program_fault and new.last_program_fault != old.last_program_fault:
                self._tell_mps_tenants(gpu, card, new.last_program_fault[0], guarded)

    def about_scrub(self, outcome: Outcome) -> None:
        """No domain is named, since tenants read this."""
        gpu, result = outcome.gpu, outcome.result
        card = f"GPU {gpu.label} of node {self._node.name}"
        if isinstance(result, Scrubbed):
            covered_mib = result.covered_bytes // MIB
            reason = reasons.SCRUBBED
            message = (
                f"{card} was scrubbed between trust domains. Found: {result.found_bytes} non-zero "
                f"bytes. Covered and overwritten: {covered_mib} MiB. Not covered: "
                f"{gpu.memory_mib - covered_mib} MiB that the driver and the scrub's own context "
                "hold, and registers, shared memory and caches."
            )
        else:
            reason = reasons.SCRUB_FAILED
            message = (
                f"The scrub of {card} did not succeed: {result.problem}. The card stays closed to "
                "other trust domains, and the agent tries again."
            )
        self._tell(None, reason, message, gpu)
        if outcome.pod:
            self._tell(who_is(outcome.pod, ""), reason, message, gpu)

    def _tell_mps_tenants(self, gpu: Gpu, card: str, xid: int, guarded: GuardInput) -> None:
        message = (
            f"A program on {card} had a fault (Xid {xid}). MPS passes that on to every client of "
            "the card, so this pod's CUDA calls may fail until its processes are started again."
        )
        for who in _pods_on(gpu, guarded):
            assignment = guarded.bookings.pods[who.uid].assignment
            if assignment and any(s.mps and s.uuid == gpu.uuid for s in assignment.slices):
                self._tell(who, reasons.MPS_FAULT, message, gpu)

    def _tell_of_crowding(self, gpu: Gpu, card: str, mib: int, guarded: GuardInput) -> None:
        message = (
            f"Memory that no process explains, such as managed memory, takes {mib} MiB of {card} "
            "that its containers have booked. They may be slowed or refused memory inside their "
            "slices. Nobody is ended for it; look for a process that runs without the limiter."
        )
        for who in (None, *_pods_on(gpu, guarded)):
            self._tell(who, reasons.CROWDED, message, gpu)

    def _tell_everyone_on(
        self, gpu: Gpu, card: str, trouble: Condition | None, guarded: GuardInput
    ) -> None:
        reason, message = reasons.RECOVERED, f"{card} has recovered."
        if trouble:
            reason, message = reasons.UNHEALTHY, f"{card} is unhealthy: {trouble.message}."
        self._tell(None, reason, message, gpu)
        advice = (_MOVE if self._serves_requests else _STILL_OFFERED) * bool(trouble)
        for who in _pods_on(gpu, guarded):
            self._tell(who, reason, message + advice, gpu)

    def _advice(self, finding: Finding, gpu: Gpu, request: Request | None) -> str:
        wanted_mib = enough_mib(max(finding.tenant.used_mib, finding.tenant.limit_mib))
        has_none = finding.kind == "unbooked"
        wanted = how_to_ask(min(wanted_mib, gpu.usable_mib), request, finding.tenant.who.container)
        if not self._serves_requests:
            what = "one" if has_none else "more replicas or a whole GPU"
            wanted = f"{what} under resources.limits"
        return f"Ask for {wanted}." if has_none else f"For more, ask for {wanted}."

    def _tell(self, who: Who | None, reason: str, message: str, gpu: Gpu | None = None) -> None:
        fields = {"reason": reason} | ({"gpu": gpu.uuid} if gpu else {})
        if who:
            fields |= {"namespace": who.namespace, "pod": who.pod, "container": who.container}
        log.warning("%s", message, extra={"fields": fields})
        subject = Subject("Pod", who.namespace, who.pod, who.uid) if who else self._node
        self._recorder.record(Event(subject, reason, message, self._node.name))


def _pods_on(gpu: Gpu, guarded: GuardInput) -> set[Who]:
    return {who._replace(container="") for who in guarded.bookings.by_card.get(gpu.uuid, ())}
