"""The history of use: how fast it reports on a large month, and how near it comes to the truth."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import msgspec

from aliquot.history.reading import month_usage, peaks, timeline
from aliquot.history.recorder import Recorder
from aliquot.history.store import History
from aliquot.kube.objects import LiveNode
from aliquot.queries.pods import SeenPod
from aliquot.tools.usage.text import usage_text
from benchmarks.packing import Result
from tests.cluster.sandbox.paper import card_uuid, eight_cards
from tests.support.history import (
    DAY,
    END,
    FIGURES,
    MONTH,
    START,
    booked,
    play_month,
    tenant_of,
    usage_of,
)

CARDS, SLICES = 5000, 20_000
NAMESPACES, USERS = 500, 5000
MOST_SECONDS, MOST_ERROR = 5.0, 0.01


def history_speed(folder: Path) -> Result:
    """Every slice is replaced each day. Points, which no month's report reads, have expired."""
    now = END + 40 * DAY
    history = History(folder / "large.db", lambda: now)
    recorder = Recorder(history, longest_step=DAY)
    for node in range(CARDS // 8):
        recorder.see_node(LiveNode(f"n{node}", "", eight_cards(node)))
    recorder.record(START, usage_of())
    pods: list[SeenPod] = []
    for day in range(30):
        for pod in pods:
            recorder.see_pod(pod.key, None, START + day * DAY)
        pods = [_pod(day, number) for number in range(SLICES)]
        for pod in pods:
            recorder.see_pod(pod.key, pod, START + day * DAY)
        usage = usage_of(*(tenant_of(pod, 4000, 10) for pod in pods))
        recorder.record(START + (day + 1) * DAY, usage)
    size_mib = history.path.stat().st_size >> 20

    def report(by: str, namespace: str | None = None) -> None:
        found = month_usage(history, MONTH, by, namespace)
        assert found["total"]["pods"] == 30 * SLICES // (NAMESPACES if namespace else 1)
        usage_text(msgspec.json.decode(msgspec.json.encode(found)))

    rows = [[f"HISTORY ({CARDS:,} cards, {SLICES:,} slices, {30 * SLICES:,} pods)", "", "TARGET"]]
    times = {
        f"a month by {by}": _seconds(partial(report, by))
        for by in ("namespace", "model", "label:user")
    }
    times["one namespace's month"] = _seconds(partial(report, "label:user", "team-7"))
    rows += ([name, f"{s:.2f} s", f"under {MOST_SECONDS:g} s"] for name, s in times.items())
    now = END + 30
    recorder.record(now, usage)
    others: dict[str, Callable[[], object]] = {
        "recording one round": partial(recorder.record, now + 30, usage),
        "every running container's peak": partial(peaks, history, None),
        "a namespace's day": partial(timeline, history, "team-7", None, "day"),
    }
    rows += ([name, f"{_seconds(work):.2f} s", ""] for name, work in others.items())
    rows.append(["the month on disk", f"{size_mib} MiB", ""])
    return rows, max(times.values()) < MOST_SECONDS


def history_accuracy(folder: Path) -> Result:
    month = play_month(folder / "seeded.db", seed=7, days=30, at_once=8, step=30)
    errors = {
        key: max(
            abs(cast(Any, row)[key] / truth[row["name"]][key] - 1)
            for by, truth in month.truth.items()
            for row in month_usage(month.history, MONTH, by, None)["rows"]
        )
        for key in FIGURES
    }
    pods = month_usage(month.history, MONTH, "model", None)["total"]["pods"]
    rows = [[f"A SEEDED MONTH ({pods} pods, {month.restarts} kills)", "WORST ROW", "TARGET"]]
    rows += ([key, f"{error:.3%}", f"under {MOST_ERROR:.0%}"] for key, error in errors.items())
    return rows, max(errors.values()) < MOST_ERROR


def _pod(day: int, number: int) -> SeenPod:
    labels = {
        "app.kubernetes.io/name": "notebook",
        "batch.kubernetes.io/controller-uid": f"{day:08x}-0000-0000-0000-{number:012x}",
        "batch.kubernetes.io/job-name": f"train-{day}-{number}",
        "user": f"user-{(number + day) % USERS}",
    }
    uid = f"{hash((day, number)) & 0xFFFFFFFF:08x}-0000-0000-{day:04x}-{number:012x}"
    card = card_uuid(number % CARDS // 8, number % 8)
    namespace, workload = f"team-{number % NAMESPACES}", f"job/train-{day}-{number}"
    return cast(SeenPod, booked(uid, 16000, namespace, card, labels, workload, compute_percent=20))


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
