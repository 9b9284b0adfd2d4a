"""What became of one pod, from its status and its events."""

import re

from aliquot.admission.admit import NO_GPU, Admission, admit
from aliquot.admission.claims import is_ours
from aliquot.admission.forms.fraction import TEMPLATE_OFFSET
from aliquot.admission.kinds import POD
from aliquot.admission.policy import Namespace
from aliquot.kube.client import Object
from aliquot.model.config import Config
from aliquot.model.errors import FieldError
from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import MANAGED_LABEL, SEAT
from aliquot.model.pod import LivePod
from aliquot.model.podspec import Pod, field_at
from aliquot.model.reasons import IDLE, ON_PODS, PREEMPTED, RECLAIMED
from aliquot.model.validation import convert
from aliquot.model.waiting import from_the_scheduler
from aliquot.queries.pods import SeenEvent
from aliquot.tools.why.facts import Facts

_ENDINGS = (
    "Evicted",
    "TaintManagerEviction",
    "DeadlineExceeded",
    "BackOff",
    "Failed",
)
_EVICTIONS = {PREEMPTED: "was preempted", RECLAIMED: "was reclaimed"}
_NO_OBSTACLES = ("FailedScheduling", "MissingClusterDNS", "DNSConfigForming")
_AGENT_WAS_AWAY = (
    "the kubelet met it while aliquot's agent was away, as after a reboot; "
    "if no controller replaces this pod, create it again"
)


def our_findings(events: list[SeenEvent], has_ended: bool) -> list[str]:
    """A sentence on each line. Events of one second have no order, so the graver one wins."""
    sentences = []
    for group in ON_PODS:
        if has_ended and IDLE in group:
            continue  # These say what may yet happen.
        if found := [event for event in events if event.reason in group]:
            latest = max(found, key=lambda event: (event.time, -group.index(event.reason)))
            sentences += re.split(r"(?<=\.) (?=[A-Z])", latest.message)
    return sentences


def evictions(events: list[SeenEvent]) -> dict[str, tuple[str, str]]:
    """The pod's name and what befell it, by its UID. Its status would only say "evicted"."""
    return {
        event.uid: (event.name, f"{_EVICTIONS[event.reason]}: {event.message}")
        for event in events
        if event.reason in _EVICTIONS and event.kind == POD.name
    }


def state_of(raw: Object, pod: LivePod, events: list[SeenEvent]) -> tuple[str, list[str]]:
    status = raw.get("status", {})
    disruptions = [
        f"{condition.get('reason')}: {condition.get('message')}"
        for condition in status.get("conditions", ())
        if (condition["type"], condition["status"]) == ("DisruptionTarget", "True")
    ]
    if disruptions:
        return "ended", [f"it {told}" for _, told in evictions(events).values()] or disruptions
    if status.get("phase") == "Succeeded":
        return "finished", []
    if status.get("phase") == "Failed":
        told = ": ".join(filter(None, (status.get("reason"), status.get("message"))))
        missed_the_agent = status.get("reason") == "UnexpectedAdmissionError" and SEAT in told
        reasons = [told] * bool(told) + [_AGENT_WAS_AWAY] * missed_the_agent
        return "ended", reasons + _container_ends(status)
    if gates := raw["spec"].get("schedulingGates"):
        return "waiting", [f"it is held by the gate {gate['name']}" for gate in gates]
    if not pod.node:
        conditions = (c for c in status.get("conditions", ()) if c["type"] == "PodScheduled")
        said = [e.message for e in events if e.reason == "FailedScheduling"]
        said += [condition["message"] for condition in conditions if "message" in condition]
        silence = (
            f"the scheduler {raw['spec']['schedulerName']} has not looked at it; is it running?"
        )
        return "waiting", [from_the_scheduler(said[-1]) if said else silence]
    obstacles = [
        f"container {container['name']}: {waiting.get('message') or waiting['reason']}"
        for container in _container_statuses(status)
        if (waiting := field_at(container, ("state", "waiting")))
        and waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing")
    ]
    if obstacles:
        return "stuck", _container_ends(status) + obstacles
    if status.get("phase") != "Running":
        warnings = [e.message for e in events if e.is_warning and e.reason not in _NO_OBSTACLES]
        return "stuck" if warnings else "starting", warnings[-1:]
    return "running", _container_ends(status)


def _container_statuses(status: Object) -> list[Object]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _container_ends(status: Object) -> list[str]:
    ends = []
    for container in _container_statuses(status):
        end = field_at(container, ("state", "terminated"))
        end = end or field_at(container, ("lastState", "terminated"))
        if end and end["exitCode"]:
            how = f"ended with status {end['exitCode']}"
            if end.get("reason") == "OOMKilled":
                how = "ran out of host memory, not GPU memory; raise resources.limits.memory"
            ends.append(f"container {container['name']} {how}")
    return ends


def why_not_ours(raw: Object, facts: Facts) -> list[str]:
    if any(is_ours(claim, facts.claims) for claim in convert(raw, Pod).spec.resource_claims):
        if facts.claims.why_off:
            return [f"aliquot serves no claims here, since {facts.claims.why_off}"]
        return [
            "aliquot did not read its claim when it was made, so it cannot start; create it anew"
        ]
    # With nodeName, which the scheduler has set since, any GPU pod would be refused.
    unbound = raw | {
        "spec": {key: value for key, value in raw["spec"].items() if key != "nodeName"}
    }

    def judged(namespace: Namespace, config: Config) -> Admission:
        try:
            return admit(POD, unbound, namespace, config)
        except FieldError:
            return Admission(unbound)

    if judged(Namespace("", {}), Config()).asks_for_none:
        return [NO_GPU]
    labels = {MANAGED_LABEL: "true"} if facts.labels is None else facts.labels
    where = Namespace(facts.namespace, labels, claims=facts.claims._replace(absent=frozenset()))
    reason = judged(where, facts.config).ignored_because
    reasons = [f"aliquot left it alone: {reason or 'it did not serve this pod when that was made'}"]
    if any(member.amount(NVIDIA_GPU) > TEMPLATE_OFFSET for member in convert(raw, Pod).members()):
        reasons.append(
            f"its {NVIDIA_GPU} is a fraction that aliquot stored; no other plugin serves it"
        )
    return reasons


def how_it_went(facts: Facts) -> list[str]:
    """For a pod of which only events are left."""
    events = [e for e in facts.events if (e.kind, e.name) == (POD.name, facts.target.name)]
    events = [event for event in events if event.uid == events[-1].uid]
    reasons = [e.message for e in events if e.reason in _ENDINGS or "Admission" in e.reason][-3:]
    reasons += (f"it {told}" for _, told in evictions(events).values())
    refusals = [event.message for event in events if event.reason == "FailedScheduling"]
    if refusals and not any(event.reason == "Scheduled" for event in events):
        reasons.append(f"it was never placed: {from_the_scheduler(refusals[-1])}")
    reasons += our_findings(events, has_ended=True)
    return ["it no longer exists" + "; no event says why" * (not reasons), *reasons]
