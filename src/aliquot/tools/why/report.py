"""From the facts to an answer, as JSON."""

from aliquot.kube.client import Object
from aliquot.kube.objects import live_pod
from aliquot.model.assignment import Slice
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.model.pod import LivePod
from aliquot.model.waiting import Wait, notes_in, without_codes
from aliquot.queries.resizing import unfinished_resizes
from aliquot.queries.waiting import Prospects, Surveyor
from aliquot.tools.render.text import Report
from aliquot.tools.why.facts import Facts
from aliquot.tools.why.pods import how_it_went, our_findings, state_of, why_not_ours
from aliquot.tools.why.pools import node_request
from aliquot.tools.why.rollouts import blocked_rollout
from aliquot.tools.why.turns import Turns
from aliquot.tools.why.workloads import losses, obstacles

FINDINGS = ("waiting", "refused", "stuck", "ended")


def why_report(facts: Facts) -> Report:
    surveyor = Surveyor(facts.cluster) if facts.cluster else None
    surveys: dict[str, Prospects] = {}
    turns = Turns(facts)
    rollouts: dict[str, list[str]] = {}
    answers = [_answer(None, *obstacle) for obstacle in obstacles(facts)]
    for raw in facts.pods:
        pod = live_pod(raw)
        answer = _about(raw, pod, facts)
        if pod.is_waiting and not raw["spec"].get("schedulingGates"):
            said = notes_in("\n".join(answer["reasons"]))
            answer["hopeless"] = said.pop(Wait.INFEASIBLE, None)
            # Replicas get one answer. A DaemonSet's differ in their affinity.
            maker = raw["metadata"].get("generateName", pod.name)
            alike = repr((maker, pod.request, raw["spec"].get("affinity")))
            if surveyor:
                surveys[alike] = surveys.get(alike) or surveyor.survey(raw, pod.info)
                answer |= surveys[alike]
            # Where we see room, the scheduler may know of an obstacle that we do not model.
            if answer["nodes"] and answer["fitsNow"] is not None:
                answer["reasons"] = list(said.values())
            lacks_room = answer["fitsNow"] is not None if surveyor else pod.was_turned_down
            if lacks_room and not answer["hopeless"]:
                if alike not in rollouts:
                    rollouts[alike] = blocked_rollout(raw, facts)
                answer["reasons"] += rollouts[alike]
            if not answer["hopeless"]:
                answer["reasons"] = turns.brought_up_to_date(raw, answer["reasons"], said)
            # It need not ask for less, or what fits one member would not start its gang.
            if Wait.ROOM_KEPT in said or Wait.GANG in said:
                answer["fitsNow"] = None
        answer["reasons"] += node_request(raw, pod, facts)
        answers.append(answer)
    if facts.makers and (lost := losses(facts)):
        answers = answers or [_answer(None, "ended", [])]
        for answer in [each for each in answers if each["name"] is None] or answers:
            answer["reasons"] += lost
    if facts.found is None:
        answers.append(_answer(facts.target.name, "ended", how_it_went(facts)))
    for answer in answers:
        answer["reasons"] = list(map(without_codes, answer["reasons"]))
    nodes = facts.cluster.nodes if facts.cluster else ()
    is_any_waiting = any(each["wants"] and each["state"] == "waiting" for each in answers)
    return {
        "namespace": facts.namespace,
        "target": f"{facts.target.kind.name.lower()}/{facts.target.name}",
        "simulated": any(node.inventory.simulated for node in nodes),
        "fromEventsOnly": is_any_waiting and not surveyor,
        "pods": answers,
        "skipped": list(facts.cluster.skipped) if facts.cluster else [],
    }


def _answer(name: str | None, state: str, reasons: list[str]) -> Report:
    empty: Report = {"node": None, "wants": [], "has": [], "nodes": [], "fitsNow": None}
    empty["hopeless"] = None
    return {"name": name, "state": state, "reasons": list(dict.fromkeys(reasons))} | empty


def _about(raw: Object, pod: LivePod, facts: Facts) -> Report:
    events = [event for event in facts.events if event.uid == pod.key]
    state, reasons = state_of(raw, pod, events)
    findings = our_findings(events, has_ended=state in ("ended", "finished"))
    reasons += findings
    reasons += (progress["message"] for progress in unfinished_resizes(pod))
    reasons += (f"container {name} {parking}" for name, parking in pod.parking.items())
    if pod.problem:
        reasons.append(pod.problem)
    has_request = REQUEST_ANNOTATION in raw["metadata"].get("annotations", {})
    if not (has_request or findings):  # One that the guard reported was not left alone.
        reasons += why_not_ours(raw, facts)
    several = len(pod.request.containers) > 1 if pod.request else False
    return _answer(pod.name, state, reasons) | {
        "node": pod.node or None,
        "wants": [
            f"{wanted.ask}" + f" for {wanted.name}" * several
            for wanted in (pod.request.containers if pod.request else ())
        ],
        "has": [
            _described(piece) + f" for {piece.container}" * several
            for piece in (pod.assignment.slices if pod.assignment else ())
        ],
    }


def _described(piece: Slice) -> str:
    note = " (schedule-only)" if piece.schedule_only else " (unenforced)" * (not piece.enforced)
    what = (
        f"the MIG instance {piece.place}, of " if piece.place else "a whole GPU of " * piece.whole
    )
    return f"{what}{piece.memory_mib} MiB{note}"
