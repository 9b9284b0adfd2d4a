"""A month's usage as a table, and as CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from aliquot.model.calendar import seconds_of
from aliquot.model.duration import rough_duration
from aliquot.queries.history import LABEL_PREFIX, Hours, MonthUsage
from aliquot.tools.render.text import printable, sections, table

_FIGURES = tuple(Hours.__annotations__)
_MOST_GAPS = 10
# A spreadsheet runs a cell that begins with one of these.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")
# It turns these into other numbers, and so merges 007 with 7.
_NUMBER = re.compile(r"0\d+|\d{16,}|\d*\.\d*0|[\d.]+[eE]-?\d+")


def usage_text(report: MonthUsage) -> list[str]:
    whose = f" of namespace {report['namespace']}" * bool(report["namespace"])
    if not report["rows"]:
        months = f"There are records of {', '.join(report['months']) or 'no month yet'}."
        empty = [f"No use{whose} is recorded in {report['month']}. {months}"]
        return sections(empty, gaps_text(report))
    title = f"GPU-hours{whose} from {_minute(report['start'])} to {_minute(report['end'])} UTC"
    head = [report["by"].removeprefix(LABEL_PREFIX).upper(), "PODS"]
    head += ["MEMORY BOOKED", "USED", "", "COMPUTE BOOKED", "USED"]
    rows = [_cells("<none>" if row["name"] is None else row["name"], row) for row in report["rows"]]
    notes = unmeasured_text(report) + ["The GPUs are simulated."] * report["simulated"]
    figures = table([head, *rows, _cells("total", report["total"])], right=range(1, 7))
    return sections([title], figures, [*gaps_text(report), *notes])


def unmeasured_text(report: MonthUsage) -> list[str]:
    memory = report["total"]["unmeasuredGpuHours"]
    compute = report["total"]["unmeasuredComputeGpuHours"] - memory
    notes = {
        f"No agent could tell the use of {memory:,.2f} booked GPU-hours.": memory,
        f"Compute use is left out for {compute:,.2f} booked GPU-hours, because NVML did not tell "
        "it, as under MIG and MPS.": compute,
    }
    return [note for note, hours in notes.items() if hours >= 0.005]


def gaps_text(report: MonthUsage) -> list[str]:
    gaps = report["gaps"]
    lines = [
        f"Gap: nothing was recorded from {_minute(gap['start'])} to {_minute(gap['end'])} "
        f"({rough_duration(round(seconds_of(gap['end']) - seconds_of(gap['start'])))})."
        for gap in gaps[:_MOST_GAPS]
    ]
    more = f"There are {len(gaps) - _MOST_GAPS} more gaps, which -o json lists."
    return lines + [more] * (len(gaps) > _MOST_GAPS)


def usage_csv(report: MonthUsage) -> str:
    """Each row has the month's gaps and its mark, so that a bill made from it cannot miss them."""
    gap_seconds = sum(seconds_of(gap["end"]) - seconds_of(gap["start"]) for gap in report["gaps"])
    common = round(gap_seconds / 3600, 4), str(report["simulated"]).lower()
    text = io.StringIO()
    sheet = csv.writer(text)
    sheet.writerow(["month", report["by"], *_FIGURES, "gapHours", "simulated"])
    rows: Sequence[Mapping[str, Any]] = report["rows"]
    for row in rows:
        name = printable(row["name"] or "")
        if name.lstrip().startswith(_FORMULA) or _NUMBER.fullmatch(name):
            name = f"'{name}"
        sheet.writerow([report["month"], name, *(row[key] for key in _FIGURES), *common])
    return text.getvalue()


def _cells(name: str, hours: Hours) -> list[object]:
    measured = hours["bookedMemoryGpuHours"] - hours["unmeasuredGpuHours"]
    return [
        name,
        hours["pods"],
        f"{hours['bookedMemoryGpuHours']:.2f}",
        f"{hours['usedMemoryGpuHours']:.2f}",
        f"{hours['usedMemoryGpuHours'] / measured:.0%}" if measured > 0 else "-",
        f"{hours['bookedComputeGpuHours']:.2f}",
        f"{hours['usedComputeGpuHours']:.2f}",
    ]


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
