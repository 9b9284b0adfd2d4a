"""Writes an order on a pod, and waits for its agent's answer."""

import asyncio
import os
from typing import TypedDict

from aliquot.kube.client import Client, object_path
from aliquot.model.errors import BadInputError
from aliquot.model.names import PARK_AFTER_ANNOTATION, PARK_ANNOTATION
from aliquot.model.parking import PARK, Obstacle, Parking, State, parking_report
from aliquot.model.reports import ParkingReport
from aliquot.tools.pods.running import running_pod
from aliquot.tools.render.slices import pod_name
from aliquot.tools.render.text import printable

SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.05, 1.0


class Outcome(TypedDict):
    namespace: str
    name: str
    answered: bool
    done: bool
    containers: dict[str, ParkingReport | None]


async def order(
    client: Client, verb: str, name: str, namespace: str | None, seconds: float
) -> Outcome:
    pod, _ = await running_pod(client, name, namespace or client.context_namespace, verb)
    if not (pod.request and pod.request.parks):
        raise BadInputError(
            f"pod {name} has not agreed to be parked; create it anew with one enforced slice for "
            f"each container, and the annotation {PARK_AFTER_ANNOTATION}"
        )
    text, before = f"{verb} {os.urandom(6).hex()}", pod.parking
    metadata = {"uid": pod.key, "annotations": {PARK_ANNOTATION: text}}
    await client.patch(object_path("pods", pod.name, pod.namespace), {"metadata": metadata})
    loop = asyncio.get_running_loop()
    began = loop.time()
    while True:
        pod, _ = await running_pod(client, pod.name, pod.namespace, verb)
        answers = (_has_answered(each, text) for each in pod.parking.values())
        is_answered, waited = bool(pod.parking) and all(answers), loop.time() - began
        if is_answered or waited >= seconds:
            done = (_is_done(verb, each, before.get(c)) for c, each in pod.parking.items())
            return {
                "namespace": pod.namespace,
                "name": pod.name,
                "answered": is_answered,
                "done": is_answered and all(done),
                "containers": {c: parking_report(each) for c, each in pod.parking.items()},
            }
        await asyncio.sleep(min(LONGEST_POLL_SECONDS, SHORTEST_POLL_SECONDS + waited / 10))


def order_text(outcome: Outcome, verb: str) -> list[str]:
    told = outcome["containers"].items()
    lines = [f"{pod_name(outcome)}: container {c} {each['message']}." for c, each in told if each]
    states = {each["state"] for _, each in told if each}
    if not outcome["answered"]:
        when = "once the card has room" if verb != PARK else "as soon as it can"
        lines.append(f"The order stays, and the node's agent carries it out {when}.")
    elif verb == PARK and outcome["done"] and states & {State.RUNNING, State.WAKING}:
        lines.append("It was parked, and its next CUDA call woke it at once.")
    return list(map(printable, lines))


def _has_answered(parking: Parking, text: str) -> bool:
    """One that has no gate, or has no process, has nothing to carry out."""
    never_parks = parking.obstacle and parking.obstacle.reason in (Obstacle.SLICE, Obstacle.NODE)
    return parking.answered == text or parking.state == State.EMPTY or bool(never_parks)


def _is_done(verb: str, now: Parking, before: Parking | None) -> bool:
    """A busy program wakes again at once."""
    has_been_parked = now.parks > (before.parks if before else 0)
    return verb != PARK or has_been_parked or now.state != State.RUNNING
