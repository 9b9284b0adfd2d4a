"""From the facts to an answer, as JSON."""

import re
from typing import Any

from aliquot.admission.admit import NO_GPU
from aliquot.admission.kinds import POD
from aliquot.admission.unserved import unserved_parts
from aliquot.kube.client import Object
from aliquot.kube.objects import LivePod, live_pod
from aliquot.model.config import Config
from aliquot.model.keys import FAMILIES
from aliquot.model.names import SCHEDULER
from aliquot.model.podspec import Pod, field_at
from aliquot.model.validation import convert
from aliquot.views.why.facts import Event, Facts
from aliquot.views.why.waiting import HAS_ROOM, Surveyor

Report = dict[str, Any]

FINDINGS = ("waiting", "refused", "stuck", "ended")
_OUR_REASONS = ("LimiterMissing",)
_NO_SCHEDULER = f"no scheduler has looked at it yet; is the one named {SCHEDULER} running?"


def why_report(facts: Facts) -> Report:
    surveyor = Surveyor(facts.cluster) if facts.cluster else None
    surveys: dict[str, Report] = {}

    def survey(raw: Object, pod: LivePod) -> Report:
        """Replicas get one answer. A DaemonSet's differ in their affinity."""
        maker = raw["metadata"].get("generateName", pod.name)
        alike = repr((maker, pod.request, raw["spec"].get("affinity")))
        if surveyor and alike not in surveys:
            surveys[alike] = surveyor.survey(raw, pod.claim)
        return surveys.get(alike, {})

    answers = _refusals(facts)
    for raw in facts.pods:
        pod = live_pod(raw)
        answer = _about(raw, pod, [event for event in facts.events if event.uid == pod.key])
        if pod.is_waiting and not raw["spec"].get("schedulingGates"):
            answer |= survey(raw, pod)
            # The scheduler may know of an obstacle that we do not model.
            if answer["nodes"] and all(group["reason"] != HAS_ROOM for group in answer["nodes"]):
                answer["reasons"] = []
        answers.append(answer)
    if facts.found is None:
        answers.append(_about_the_gone(facts))
    return {
        "namespace": facts.namespace,
        "target": f"{facts.target.kind.name.lower()}/{facts.target.name}",
        "simulated": any(n.inventory.simulated for n in facts.cluster.nodes)
        if facts.cluster
        else False,
        "fromEventsOnly": surveyor is None and any(a["state"] == "waiting" for a in answers),
        "pods": answers,
    }


def _answer(name: str | None, state: str, reasons: list[str]) -> Report:
    empty: Report = {"node": None, "wants": [], "has": [], "nodes": [], "fitsNow": []}
    return {"name": name, "state": state, "reasons": list(dict.fromkeys(reasons))} | empty


def _about(raw: Object, pod: LivePod, events: list[Event]) -> Report:
    state, reasons = _state(raw, pod, events)
    reasons += [event.message for event in events if event.reason in _OUR_REASONS]
    if pod.request is None:
        reasons.append(_why_not_ours(raw))
    several = len(pod.request.containers) > 1 if pod.request else False
    return _answer(pod.name, state, reasons) | {
        "node": pod.node or None,
        "wants": [
            f"{wanted.ask}" + f" for {wanted.name}" * several
            for wanted in (pod.request.containers if pod.request else ())
        ],
        "has": [
            ("a whole GPU of " if piece.whole else "")
            + f"{piece.memory_mib} MiB"
            + (
                " (schedule-only)"
                if piece.schedule_only
                else " (unenforced)" * (not piece.enforced)
            )
            + f" for {piece.container}" * several
            for piece in (pod.assignment.slices if pod.assignment else ())
        ],
    }


def _state(raw: Object, pod: LivePod, events: list[Event]) -> tuple[str, list[str]]:
    status = raw.get("status", {})
    if status.get("phase") == "Succeeded":
        return "finished", []
    if status.get("phase") == "Failed":
        told = ": ".join(filter(None, (status.get("reason"), status.get("message"))))
        return "ended", [told] * bool(told) + _container_ends(status)
    if gates := raw["spec"].get("schedulingGates"):
        return "waiting", [f"it is held by the gate {gate['name']}" for gate in gates]
    if not pod.node:
        conditions = (c for c in status.get("conditions", ()) if c["type"] == "PodScheduled")
        said = [e.message for e in events if e.reason == "FailedScheduling"]
        said += [condition["message"] for condition in conditions if "message" in condition]
        return "waiting", [_without_preemption(said[-1]) if said else _NO_SCHEDULER]
    obstacles = [
        f"container {container['name']}: {waiting.get('message') or waiting['reason']}"
        for container in _container_statuses(status)
        if (waiting := field_at(container, ("state", "waiting")))
        and waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing")
    ]
    if obstacles:
        return "stuck", _container_ends(status) + obstacles
    if status.get("phase") != "Running":
        warnings = [e.message for e in events if e.is_warning and e.reason != "FailedScheduling"]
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


def _why_not_ours(raw: Object) -> str:
    pod = convert(raw, Pod)
    asked = [key for member in pod.members() for key in member.container.resource_names]
    left = [
        f"aliquot left it alone, so its {key} is for another device plugin to serve"
        for key in asked
        if key.startswith(FAMILIES)
    ]
    return next(unserved_parts(pod, Config()), None) or next(iter(left), NO_GPU)


def _about_the_gone(facts: Facts) -> Report:
    events = [e for e in facts.events if (e.kind, e.name) == (POD.name, facts.target.name)]
    events = [event for event in events if event.uid == events[-1].uid]
    notable = [e for e in events if e.is_warning or e.reason in ("Preempted", "Evicted")]
    reasons = [_without_preemption(event.message) for event in (notable or events)[-3:]]
    return _answer(facts.target.name, "ended", ["it no longer exists", *reasons])


def _refusals(facts: Facts) -> list[Report]:
    """A refused pod leaves only an event on its maker, which counts until a later pod was made."""
    reasons: list[str] = []
    for maker in facts.makers:
        made = [
            event
            for event in facts.events
            if event.uid == maker["metadata"]["uid"]
            and event.reason in ("FailedCreate", "SuccessfulCreate")
        ]
        conditions = maker.get("status", {}).get("conditions", ())
        failures = [c["message"] for c in conditions if c["type"] == "ReplicaFailure"]
        if not failures and made and made[-1].is_warning and maker["spec"].get("replicas") != 0:
            has_no_condition = "pod-template-hash" not in maker["metadata"].get("labels", {})
            failures = [made[-1].message] * has_no_condition
        reasons += map(_without_preamble, failures)
    return [_answer(None, "refused", reasons)] if reasons else []


def _without_preamble(message: str) -> str:
    return re.sub(r"^.*?(denied the request|denied request|is forbidden): ", "", message)


def _without_preemption(message: str) -> str:
    return re.split(r"\.? (?:no new claims to deallocate, )?preemption: ", message)[0]
