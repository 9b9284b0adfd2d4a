"""A timeline as the paths and labels of a chart, one unit wide for each step and 100 high."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from aliquot.history.store import DAY
from aliquot.queries.history import Timeline
from aliquot.tools.web.formats import moment, percent, size

_TIMES = 4
_FEWEST_STEPS = 7


class Chart(NamedTuple):
    booked: str
    used: str
    gaps: str
    levels: list[str]  # from the bottom
    times: list[str]
    steps: list[str]
    summary: str


def memory_chart(timeline: Timeline) -> Chart:
    return _chart(timeline, "MiB", size, 1024)


def compute_chart(timeline: Timeline) -> Chart:
    return _chart(timeline, "ComputePercent", percent, 100)


def _chart(timeline: Timeline, key: str, text: Callable[[float | None], str], unit: int) -> Chart:
    """It begins with the first booking, so that a young pod is more than a sliver."""
    every = timeline["points"]
    first = next((at for at, point in enumerate(every) if point["bookedMiB"]), 0)
    points: Sequence[Mapping[str, Any]] = every[max(0, min(first, len(every) - _FEWEST_STEPS)) :]
    is_one_day = len(points) * timeline["stepSeconds"] <= DAY
    booked, used = ([point[kind + key] for point in points] for kind in ("booked", "used"))
    most_booked, most_used = (max(filter(None, each), default=0) for each in (booked, used))
    tops = (unit * round_ * 10**power for power in count() for round_ in (1, 2, 3, 4, 6, 8))
    top = next(each for each in tops if each >= max(most_booked, most_used))
    times = [moment(point["time"]) for point in points]
    ticks = [times[n * (len(times) - 1) // (_TIMES - 1)] for n in range(_TIMES)]
    steps = [
        f"{when}: " + ("not recorded" if whole is None else f"{text(part)} used of {text(whole)}")
        for when, whole, part in zip(times, booked, used, strict=True)
    ]
    gaps = [top * (each is None) for each in booked]
    return Chart(
        booked=_area(booked, top),
        used=_area(used, top),
        gaps=_area(gaps, top) if any(gaps) else "",
        levels=["0", text(top / 2), text(top)],
        times=[each[-5:] if is_one_day else each[:-6] for each in ticks],
        steps=steps,
        summary=f"at most {text(most_used)} used and {text(most_booked)} booked",
    )


def _area(values: Sequence[float | None], top: float) -> str:
    return "M0 100" + "".join(f"V{100 - 100 * (v or 0) / top:.1f}h1" for v in values) + "V100Z"
