"""How pods, cards and slices are named in a table, whether they are planned or live."""

from collections.abc import Mapping, Sequence
from typing import Any

from aliquot.model.cordon import CORDONED
from aliquot.model.reports import MigReport, ParkingReport, SliceReport

SLICE_COLUMNS = ["CONTAINER", "GPU", "MEMORY", "COMPUTE", "ISOLATION"]
PARKING_MARKS = "waiting for room", "not parkable", "parked", "holding no room"
WAITING_FOR_ROOM, UNPARKABLE, PARKED, EMPTY = PARKING_MARKS


def pod_name(pod: Mapping[str, Any]) -> str:
    return f"{pod['namespace']}/{pod['name']}"


def gpu_label(index: int, mig: MigReport | None) -> str:
    return f"{index}:{mig['instance']} ({mig['profile']})" if mig else str(index)


def cordon_notes(node: Mapping[str, Any], gpu: Mapping[str, Any]) -> list[str]:
    """The agent of release 0.1 reports neither."""
    parts = {"cordoned": gpu, "its node is cordoned": node}
    return [note for note, part in parts.items() if part.get("cordoned")]


def why_withheld(gpu: Mapping[str, Any]) -> str | None:
    """Apart from a cordon."""
    return None if gpu["withheld"] == CORDONED.message else gpu["withheld"]


def parking_notes(parking: ParkingReport | None) -> list[str]:
    if not parking:
        return []
    states = {"running": "", "empty": "holds no room", "waiting": "waits for room"}
    seconds = parking["lastWakeSeconds"]
    notes = (
        states.get(parking["state"], parking["state"]),
        f"cannot be parked ({parking['obstacle']})" * bool(parking["obstacle"]),
        "" if seconds is None else f"woken {parking['wakes']}x, last in {seconds:.1f} s",
    )
    return list(filter(None, notes))


def is_parked(parking: ParkingReport | None) -> bool:
    """Its room is free for others."""
    return bool(parking and parking["state"] in ("parked", "empty", "waiting"))


def waits_for_room(pod: Mapping[str, Any]) -> bool:
    return parking_mark(pod) == WAITING_FOR_ROOM


def parking_mark(pod: Mapping[str, Any]) -> str:
    """One of PARKING_MARKS, or nothing."""
    reports = [each.get("parking") or {} for each in pod["slices"]]
    states = {each.get("state") for each in reports}
    if "waiting" in states:
        return WAITING_FOR_ROOM
    if states <= {"parked", "empty"}:
        return PARKED if "parked" in states else EMPTY
    return UNPARKABLE * any(each.get("obstacle") for each in reports)


def by_parking_mark(pods: Sequence[Mapping[str, Any]]) -> dict[str, list[Mapping[str, Any]]]:
    marked = ((mark, [pod for pod in pods if parking_mark(pod) == mark]) for mark in PARKING_MARKS)
    return {mark: group for mark, group in marked if group}


def is_oversold(gpu: Mapping[str, Any]) -> bool:
    parks = any(each.get("parking") for pod in gpu["pods"] for each in pod["slices"])
    return parks and gpu["bookedMiB"] > gpu["usableMiB"]


def slice_cells(piece: SliceReport, gpu: str) -> list[object]:
    compute = f"{piece['computePercent']}%" if piece["computePercent"] else "-"
    return [piece["container"], gpu, f"{piece['memoryMiB']} MiB", compute, _isolation(piece)]


def is_unenforced(piece: SliceReport) -> bool:
    is_limited = piece["enforced"] and piece.get("limiter") is not False
    return piece["scheduleOnly"] or not (piece["whole"] or is_limited)


def _isolation(piece: SliceReport) -> str:
    """A live slice is called enforced only once the limiter has been seen in its container."""
    if piece["scheduleOnly"]:
        return "unenforced: schedule-only"
    if is_unenforced(piece):
        return f"unenforced: {piece.get('problem')}" if piece["enforced"] else "unenforced"
    if piece["whole"]:
        return "MIG instance" if piece.get("mig") else "whole GPU"
    return "enforced" if piece.get("limiter", True) else "not yet seen"
