"""A replay's outcome, as a table and as a chart."""

from typing import Any

from aliquot.model.duration import duration_text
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


def requests_text(report: dict[str, Any]) -> list[str]:
    assumed = report["assumed"]
    head = [
        "TENANTS",
        "CARDS",
        "WITHOUT PARKING",
        "DENSITY",
        "REQUESTS",
        "WAITED",
        "P99",
        "LONGEST",
    ]
    row = [
        *(report[key] for key in ("tenants", "cards", "cardsWithoutParking")),
        *(f"{report['density']:.2f}x", report["requests"], f"{report['waitingPercent']:.2f}%"),
        *(f"{report[key]:.1f} s" for key in ("p99WaitSeconds", "longestWaitSeconds")),
    ]
    return [
        *table([head, row]),
        "",
        f"Each model is a tenant of {assumed['sliceMiB']} MiB with a park-after of "
        f"{duration_text(assumed['parkAfterSeconds'])}, on cards of {assumed['cardMiB']} MiB with "
        f"an oversell of {assumed['oversell']:g}.",
        f"The copy rates are assumed, and not measured: {assumed['parkMiBPerSecond']} MiB/s to "
        f"park, and {assumed['restoreMiBPerSecond']} MiB/s to restore.",
        *[f"Rows that name no model or took no time are left out: {report['leftOut']}."]
        * bool(report["leftOut"]),
    ]


def replay_chart(report: dict[str, Any]) -> str:
    runs = report["policies"]
    widest = max(100, *(run["askedPercent"] for run in runs))
    return render("replay/chart.svg", runs=runs, widest=widest)
