"""How pods, cards and slices are named in a table, whether they are planned or live."""

from collections.abc import Mapping
from typing import Any

from aliquot.model.cordon import CORDONED
from aliquot.model.reports import MigReport, ParkingReport, SliceReport

SLICE_COLUMNS = ["CONTAINER", "GPU", "MEMORY", "COMPUTE", "ISOLATION"]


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


def is_parked_pod(pod: Mapping[str, Any]) -> bool:
    return all(is_parked(each.get("parking")) for each in pod["slices"])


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
