"""Figures and messages as the page writes them. A dash is a figure that is not known."""

import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from markupsafe import Markup

from aliquot.model.calendar import seconds_of
from aliquot.model.duration import rough_duration
from aliquot.model.reports import MigReport
from aliquot.tools.render import slices
from aliquot.tools.render.text import printable

_UNKNOWN = "\N{EN DASH}"


def size(mib: float | None) -> str:
    if mib is None:
        return _UNKNOWN
    if mib < 1024:
        return f"{mib:.0f} MiB"
    return f"{gib(mib)} GiB" if mib < 10_000 * 1024 else f"{gib(mib / 1024)} TiB"


def gib(mib: float) -> str:
    return f"{mib / 1024:,.{int(mib < 100 * 1024)}f}".removesuffix(".0")


def percent(figure: float | None) -> str:
    return _UNKNOWN if figure is None else f"{figure:,.0f}%"


def moment(text: str) -> str:
    when = datetime.fromisoformat(text)
    return f"{when.day} {when:%b %H:%M}"


def _cards(figure: int | None) -> str:
    return _UNKNOWN if figure is None else f"{figure / 100:,.{2 if figure < 1000 else 1}f}"


def _part_of(part: float | None, whole: float | None) -> str:
    return f"{min(100, 100 * (part or 0) / (whole or 1)):.2f}%"


def _sentence(text: str) -> Markup:
    """Only a plain word gets a capital, since the first may be a name."""
    first = text.partition(" ")[0]
    text = text[:1].upper() + text[1:] if first.isalpha() and first != "aliquot" else text
    parts = re.split("`([^`]+)`", printable(text if text.endswith(".") else f"{text}."))
    code = Markup("<code>%s</code>")
    return Markup().join(code % part if at % 2 else part for at, part in enumerate(parts))


def _gpu_label(gpu: Mapping[str, Any], made_on_demand: MigReport | None = None) -> str:
    return f"GPU {slices.gpu_label(gpu['index'], made_on_demand or gpu['mig'])}"


FORMATS: dict[str, Callable[..., object]] = {
    "size": size,
    "gib": gib,
    "percent": percent,
    "cards": _cards,
    "hours": lambda figure: f"{figure:,.2f}",
    "number": lambda figure: f"{figure:,}",
    "counted": lambda count, thing: f"{count:,} {thing}" + "s" * (count != 1),
    "part_of": _part_of,
    "sentence": _sentence,
    # Where every node has the same reason, the scheduler's count of them says nothing.
    "without_count": lambda text: re.sub(r"^0/(\d+) nodes are available: \1 aliquot: ", "", text),
    "moment": moment,
    "age": lambda text: rough_duration(max(0, round(time.time() - seconds_of(text)))),
    "month_name": lambda month: f"{datetime.strptime(month, '%Y-%m'):%B %Y}",
    "prefixed": lambda text, prefix: prefix + text,
    "gpu_label": _gpu_label,
    "why_withheld": slices.why_withheld,
    "parking_notes": slices.parking_notes,
    "parking_mark": slices.parking_mark,
    "by_parking_mark": slices.by_parking_mark,
    "is_oversold": slices.is_oversold,
}
