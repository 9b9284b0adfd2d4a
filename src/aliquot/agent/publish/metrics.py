"""The agent's metrics, made anew at each scrape, so that a deleted pod leaves no series."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.enforce.guard.history import Report
from aliquot.model.parking import State
from aliquot.model.quantity import MIB

# As dcgm-exporter spells them, but for its `modelName`, which promtool refuses.
CARD_LABELS = ("Hostname", "UUID", "gpu", "model", "GPU_I_PROFILE")
CONTAINER_LABELS = (*CARD_LABELS, "namespace", "pod", "container")
ACTIONS = ("ended", "would-end", "near-limit", "unbooked", "spared", "bypassed")

Rows = Sequence[tuple[list[str], Mapping[str, Any]]]  # labels, and figures by key


class Series(NamedTuple):
    name: str
    key: str
    scale: float
    meaning: str
    family: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily


_PERCENT = 0.01
_OF_CARDS = (
    Series("memory_usable_bytes", "usableMiB", MIB, "Memory less the driver's reserve"),
    Series("card_memory_bytes", "cardMiB", MIB, "Usable memory of the whole card, under MIG too"),
    Series("memory_booked_bytes", "bookedMiB", MIB, "Memory that containers have booked"),
    Series("memory_used_bytes", "usedMiB", MIB, "Memory in use, by NVML"),
    Series("memory_peak_bytes", "peakMiB", MIB, "The most in use since the agent started"),
    Series("memory_unmanaged_bytes", "unmanagedMiB", MIB, "Held by processes outside Kubernetes"),
    Series("memory_unattributed_bytes", "unattributedMiB", MIB, "Use that no process explains"),
    Series("compute_booked_ratio", "bookedComputePercent", _PERCENT, "GPU time that is booked"),
    Series("compute_used_ratio", "usedComputePercent", _PERCENT, "GPU time in use, by NVML"),
    Series("healthy", "healthy", 1, "0 while the card has a fault"),
    Series("cordoned", "cordoned", 1, "1 while the card itself is cordoned"),
)
_OF_CONTAINERS = (
    Series("memory_booked_bytes", "bookedMiB", MIB, "The size of the container's slice"),
    Series("memory_used_bytes", "usedMiB", MIB, "Memory that its processes use, by NVML"),
    Series("memory_peak_bytes", "peakMiB", MIB, "The most that the agent has seen it use"),
    Series("compute_booked_ratio", "bookedComputePercent", _PERCENT, "Its share of GPU time"),
    Series("compute_used_ratio", "usedComputePercent", _PERCENT, "NVML's figure over two seconds"),
    Series("idle_seconds", "idleSeconds", 1, "For how long it has not used this card, by NVML"),
)
_REFUSED = "Calls that the limiter has refused, by the container's own count"
_REFUSALS = Series("refused_allocations", "refusals", 1, _REFUSED, CounterMetricFamily)
_WAKES = "The time that all its wakes took, each from when the agent heard of a call that waited"
_OF_PARKING = (
    Series("parked", "isParked", 1, "Under park-after: 1 while its GPU memory is on the host"),
    Series("waiting_for_room", "isWaiting", 1, "1 while one of its calls waits for room"),
    Series("unparkable", "isStuck", 1, "1 while it has opted in, and cannot be parked"),
    Series("parks", "parks", 1, "How often it has been parked", CounterMetricFamily),
    Series("wakes", "wakes", 1, "How often it has been woken", CounterMetricFamily),
    Series("wake_seconds", "allWakeSeconds", 1, _WAKES, CounterMetricFamily),
)
_BLIND = Series("blind", "isBlind", 1, "1 while the guard cannot see this card")


class UsageCollector(Collector):
    def __init__(self, usage: Callable[[], Report]) -> None:
        self._usage = usage

    def collect(self) -> Iterator[Metric]:
        node = self._usage()
        cards = [(card_labels(node, card), card) for card in node["gpus"]]
        containers = [
            ([*labels, tenant["namespace"], tenant["name"], tenant["container"]], tenant)
            for labels, card in cards
            for tenant in card["tenants"]
            if tenant["mode"] != "unmanaged"
        ]
        yield from families("aliquot_gpu_", _OF_CARDS, CARD_LABELS, cards)
        yield from families("aliquot_container_", _OF_CONTAINERS, CONTAINER_LABELS, containers)
        yield from families("aliquot_container_", [_REFUSALS], CONTAINER_LABELS, containers)
        parkable = [(labels, _flags(t["parking"])) for labels, t in containers if t.get("parking")]
        yield from families("aliquot_container_", _OF_PARKING, CONTAINER_LABELS, parkable)
        yield _actions(containers)
        sight = [(labels, {"isBlind": bool(c["blind"]) and c["healthy"]}) for labels, c in cards]
        yield from families("aliquot_guard_", [_BLIND], CARD_LABELS, sight)
        info = GaugeMetricFamily(
            "aliquot_agent_info", "1 for each agent", labels=("Hostname", "guard", "simulated")
        )
        info.add_metric([node["name"], node["guard"], str(node["simulated"]).lower()], 1)
        yield info


def card_labels(node: Report, card: Mapping[str, Any]) -> list[str]:
    model = card["model"] + " (simulated)" * node["simulated"]
    profile = card["mig"]["profile"] if card["mig"] else ""
    return [node["name"], card["uuid"], str(card["index"]), model, profile]


def families(
    prefix: str, table: Iterable[Series], names: tuple[str, ...], rows: Rows
) -> Iterator[Metric]:
    """What is not known has no series, which a zero would misstate."""
    for series in table:
        family = series.family(prefix + series.name, series.meaning, labels=names)
        for labels, row in rows:
            if row[series.key] is not None:
                family.add_metric(labels, row[series.key] * series.scale)
        yield family


def _flags(parking: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **parking,
        "isParked": parking["parks"] > 0 and parking["state"] in (State.PARKED, State.WAITING),
        "isWaiting": parking["state"] == State.WAITING,
        "isStuck": bool(parking["obstacle"]),
    }


def _actions(containers: Rows) -> Metric:
    actions = CounterMetricFamily(
        "aliquot_guard_actions",
        f"What the guard has done. The actions are {', '.join(ACTIONS)}",
        labels=(*CONTAINER_LABELS, "action"),
    )
    for labels, tenant in containers:
        for action in ACTIONS:
            actions.add_metric([*labels, action], tenant["findings"].get(action, 0))
    return actions
