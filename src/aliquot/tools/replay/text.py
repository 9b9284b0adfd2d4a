"""A replay's outcome, as a table and as a chart."""

from typing import Any

from aliquot.tools.render.page import render
from aliquot.tools.render.text import table

_WAITS = "meanSeconds", "medianSeconds", "longestSeconds"


def replay_text(report: dict[str, Any]) -> list[str]:
    rows = (
        [
            run["policy"],
            f"{run['askedPercent']:.2f}%",
            f"{run['allocatedPercent']:.2f}%",
            len(run["placements"]),
            run["dropped"],
        ]
        for run in report["policies"]
    )
    lines = table([["POLICY", "GPU ASKED", "GPU ALLOCATED", "PODS PLACED", "DROPPED"], *rows])
    waits = [
        [run["policy"], each["size"], each["pods"], *(f"{each[key]:,.0f} s" for key in _WAITS)]
        for run in report["policies"]
        for each in run.get("waits", ())
    ]
    head = ["POLICY", "POD SIZE", "PODS", "MEAN WAIT", "MEDIAN", "LONGEST"]
    return [*lines, "", *table([head, *waits])] if waits else lines


def replay_chart(report: dict[str, Any]) -> str:
    runs = report["policies"]
    widest = max(100, *(run["askedPercent"] for run in runs))
    return render("replay/chart.svg", runs=runs, widest=widest)
