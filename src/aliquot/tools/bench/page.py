"""The report as one HTML page."""

from collections.abc import Iterator
from typing import NamedTuple

from aliquot.tools.bench import content
from aliquot.tools.render.page import render
from aliquot.tools.render.text import Report


class Bar(NamedTuple):
    mode: str
    tenants: int
    parts: list[float]
    text: str


class Chart(NamedTuple):
    title: str
    bars: list[Bar]
    mark: float = 0  # a line across all the bars
    meaning: str = ""

    def percent(self, value: float) -> str:
        longest = max(*(sum(bar.parts) for bar in self.bars), self.mark) or 1
        return f"{100 * value / longest:.2f}%"


def bench_page(report: Report) -> str:
    return render(
        "bench/page.html",
        report=report,
        content=content,
        charts=_charts,
        memory_chart=_memory_chart,
    )


def _charts(report: Report, results: list[Report]) -> Iterator[Chart]:
    work, slowdown, latency = [], [], []
    for result in results:
        case, p99 = (result["mode"], result["tenants"]), result["latencyMs"]["p99"]
        scale = result["totalPercent"] / result["throughput"]
        parts = [copy["throughput"] * scale for copy in result["copies"]]
        work.append(Bar(*case, parts, f"{result['totalPercent']:.0f}%"))
        slowdown.append(Bar(*case, [result["slowdown"]], f"{result['slowdown']:.2f}x"))
        latency.append(Bar(*case, [p99], f"{content.number(p99)} ms"))
    tolerated = report["policy"]["toleratedSlowdown"]
    yield Chart("Work done, by copy", work, 100, "one tenant alone")
    yield Chart("Worst slowdown", slowdown, tolerated, "the tolerated slowdown")
    yield Chart("Worst p99 latency", latency)


def _memory_chart(report: Report) -> Chart:
    bars = []
    for trial in report["memory"]:
        percent = 100 * (trial["greedyMiB"] or 0) / trial["shareMiB"]
        text = "ended" if trial["greedyMiB"] is None else f"{percent:.0f}%"
        bars.append(Bar(trial["mode"], trial["tenants"], [percent], text))
    return Chart("What the greedy copy got", bars, 100, "its equal part")
