"""Why a workload lacks pods."""

import re
from collections.abc import Iterator

from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of, name_of
from aliquot.queries.pods import SeenEvent
from aliquot.tools.why.facts import Facts
from aliquot.tools.why.pods import evictions

_STATE_OF_CONDITION = {"Failed": "ended", "Suspended": "waiting"}
_NO_NODES = "no node suits its template; a GPU node's taint must be tolerated there"
_MOST_LOSSES = 3
_LONGEST_BASE = 58  # of a name that the API server makes up


def obstacles(facts: Facts) -> Iterator[tuple[str, list[str]]]:
    """Each is a state, with its reasons."""
    if refusals := [text for maker in facts.makers for text in _refusals(maker, facts.events)]:
        yield "refused", refusals
    for workload in facts.makers[:1]:
        for condition in conditions_of(workload).values():
            if state := _STATE_OF_CONDITION.get(condition["type"]):
                yield state, [condition.get("message") or condition["type"]]
        if workload.get("status", {}).get("desiredNumberScheduled") == 0:
            yield "stuck", [_NO_NODES]


def losses(facts: Facts) -> list[str]:
    """The workload's pods that had to give way, and are gone. Events name no owner."""
    present = {pod["metadata"]["uid"] for pod in facts.pods}
    since = min((each["metadata"]["creationTimestamp"] for each in facts.makers), default="")
    names = re.compile("|".join(map(_names_of_pods, facts.makers)))
    events = [
        event
        for event in facts.events
        if event.uid not in present and event.time >= since
        if event.uid in facts.former_pods or names.fullmatch(event.name)
    ]
    lost = [f"its pod {name} {told}" for name, told in evictions(events).values()]
    more = len(lost) - _MOST_LOSSES
    return lost[-_MOST_LOSSES:] + [f"so were {more} earlier ones"] * (more > 0)


def _names_of_pods(maker: Object) -> str:
    base = re.escape(f"{name_of(maker)}-"[:_LONGEST_BASE])
    if "podManagementPolicy" in maker["spec"]:  # a StatefulSet
        return base + "[0-9]+"
    index = "[0-9]+-" if maker["spec"].get("completionMode") == "Indexed" else ""
    return base + index + "[a-z0-9]{5}"


def _refusals(maker: Object, events: list[SeenEvent]) -> Iterator[str]:
    """A ReplicaSet has a condition for this. Others leave an event, until a later pod is made."""
    failure = conditions_of(maker).get("ReplicaFailure")
    failures = [failure["message"]] if failure else []
    attempts = [
        event
        for event in events
        if event.uid == maker["metadata"]["uid"]
        and event.reason in ("FailedCreate", "SuccessfulCreate")
    ]
    if attempts and attempts[-1].is_warning and attempts[-1].kind != "ReplicaSet":
        failures.append(attempts[-1].message)
    preamble = r"^.*?(denied the request|denied request|is forbidden): "
    return (re.sub(preamble, "", message) for message in failures)
