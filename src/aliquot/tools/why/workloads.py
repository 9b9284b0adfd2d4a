"""Why a workload lacks pods."""

import re
from collections.abc import Iterator

from aliquot.kube.client import Object
from aliquot.kube.metadata import conditions_of
from aliquot.tools.why.facts import Event, Facts

_STATE_OF_CONDITION = {"Failed": "ended", "Suspended": "waiting"}
_NO_NODES = "no node suits its template; a GPU node's taint must be tolerated there"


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


def _refusals(maker: Object, events: list[Event]) -> Iterator[str]:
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
