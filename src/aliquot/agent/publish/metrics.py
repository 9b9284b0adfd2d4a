"""The agent's metrics, made anew at each scrape, so that a deleted pod leaves no series."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aliquot.enforce.guard.history import Report
from aliquot.model.quantity import MIB

# As dcgm-exporter spells them, but for its `modelName`, which promtool refuses.
CARD_LABELS = ("Hostname", "UUID", "gpu", "model", "GPU_I_PROFILE")
CONTAINER_LABELS = (*CARD_LABELS, "namespace", "pod", "container")
ACTIONS = ("ended", "would-end", "near-limit", "unbooked", "spared", "bypassed")


class _Gauge(NamedTuple):
    name: str
    key: str
    scale: float
    meaning: str


_PERCENT = 0.01
_OF_CARDS = (
    _Gauge("memory_usable_bytes", "usableMiB", MIB, "Memory less the driver's reserve"),
    _Gauge("card_memory_bytes", "cardMiB", MIB, "Usable memory of the whole card, under MIG too"),
    _Gauge("memory_booked_bytes", "bookedMiB", MIB, "Memory that containers have booked"),
    _Gauge("memory_used_bytes", "usedMiB", MIB, "Memory in use, by NVML"),
    _Gauge("memory_peak_bytes", "peakMiB", MIB, "The most in use since the agent started"),
    _Gauge("memory_unmanaged_bytes", "unmanagedMiB", MIB, "Held by processes outside Kubernetes"),
    _Gauge("memory_unattributed_bytes", "unattributedMiB", MIB, "Use that no process explains"),
    _Gauge("compute_booked_ratio", "bookedComputePercent", _PERCENT, "GPU time that is booked"),
    _Gauge("compute_used_ratio", "usedComputePercent", _PERCENT, "GPU time in use, by NVML"),
    _Gauge("healthy", "healthy", 1, "0 while the card has a fault"),
)
_OF_CONTAINERS = (
    _Gauge("memory_booked_bytes", "bookedMiB", MIB, "The size of the container's slice"),
    _Gauge("memory_used_bytes", "usedMiB", MIB, "Memory that its processes use, by NVML"),
    _Gauge("memory_peak_bytes", "peakMiB", MIB, "The most that the agent has seen it use"),
    _Gauge("compute_booked_ratio", "bookedComputePercent", _PERCENT, "Its share of GPU time"),
    _Gauge("compute_used_ratio", "usedComputePercent", _PERCENT, "NVML's figure over two seconds"),
)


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
        yield from _gauges("aliquot_gpu_", _OF_CARDS, CARD_LABELS, cards)
        yield from _gauges("aliquot_container_", _OF_CONTAINERS, CONTAINER_LABELS, containers)
        yield from _counters(containers)

        blind = GaugeMetricFamily(
            "aliquot_guard_blind", "1 while the guard cannot see this card", labels=CARD_LABELS
        )
        for labels, card in cards:
            blind.add_metric(labels, bool(card["blind"]) and card["healthy"])
        yield blind
        info = GaugeMetricFamily(
            "aliquot_agent_info", "1 for each agent", labels=("Hostname", "guard", "simulated")
        )
        info.add_metric([node["name"], node["guard"], str(node["simulated"]).lower()], 1)
        yield info


def card_labels(node: Report, card: Mapping[str, Any]) -> list[str]:
    model = card["model"] + " (simulated)" * node["simulated"]
    profile = card["mig"]["profile"] if card["mig"] else ""
    return [node["name"], card["uuid"], str(card["index"]), model, profile]


def _gauges(
    prefix: str,
    gauges: tuple[_Gauge, ...],
    names: tuple[str, ...],
    rows: list[tuple[list[str], Report]],
) -> Iterator[Metric]:
    """What is not known has no series, which a zero would misstate."""
    for gauge in gauges:
        family = GaugeMetricFamily(prefix + gauge.name, gauge.meaning, labels=names)
        for labels, row in rows:
            if row[gauge.key] is not None:
                family.add_metric(labels, row[gauge.key] * gauge.scale)
        yield family


def _counters(containers: list[tuple[list[str], Report]]) -> Iterator[Metric]:
    refusals = CounterMetricFamily(
        "aliquot_container_refused_allocations",
        "Calls that the limiter has refused, by the container's own count",
        labels=CONTAINER_LABELS,
    )
    actions = CounterMetricFamily(
        "aliquot_guard_actions",
        f"What the guard has done. The actions are {', '.join(ACTIONS)}",
        labels=(*CONTAINER_LABELS, "action"),
    )
    for labels, tenant in containers:
        if tenant["refusals"] is not None:
            refusals.add_metric(labels, tenant["refusals"])
        for action in ACTIONS:
            actions.add_metric([*labels, action], tenant["findings"].get(action, 0))
    yield from (refusals, actions)
