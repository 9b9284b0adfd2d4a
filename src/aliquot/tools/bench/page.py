"""The report as one HTML page."""

from collections.abc import Iterable, Iterator
from html import escape

from aliquot.tools.bench import content
from aliquot.tools.bench.charts import Bar, Mark, chart
from aliquot.tools.bench.content import Report
from aliquot.tools.render.page import element, page, table


def bench_page(report: Report) -> str:
    return page(f"aliquot bench: {content.subject(report)}", _body(report))


def _body(report: Report) -> Iterator[str]:
    yield element("h1", "What sharing this GPU costs")
    yield element("p", f"{content.subject(report)}. {content.method(report)}", "soft")
    for warning in [content.SIMULATED] * report["simulated"] + report["notes"]:
        yield element("p", warning, "warning")
    yield element("h2", content.policy_title(report))
    yield _side_by_side(map(_rule, report["policy"]["rules"]))
    if report["notRun"]:
        yield element("h2", "Not run")
        yield from (element("p", line) for line in content.not_run(report))
    for workload in report["workloads"]:
        results = content.results_of(report, workload)
        yield element("h2", content.workload_title(report, workload))
        yield _side_by_side(_charts(report, results))
        yield table(content.comparison_rows(results))
        summary = element("summary", content.labelled(report, "Each copy"))
        yield f"<details>{summary}{table(content.copy_rows(results))}</details>"
    yield element("p", content.LEGEND, "soft")
    if report["memory"]:
        yield element("h2", content.labelled(report, "When one copy takes all the memory it can"))
        yield _memory_chart(report)
        yield table(content.memory_rows(report))


def _rule(rule: Report) -> str:
    config = escape("\n".join(content.config_lines(rule)))
    words = element("h3", content.verdict(rule)) + element("p", rule["reason"])
    return f"<article>{words}<pre>{config}</pre></article>"


def _charts(report: Report, results: list[Report]) -> Iterator[str]:
    work, slowdown, latency = [], [], []
    for result in results:
        case, p99 = (result["mode"], result["tenants"]), result["latencyMs"]["p99"]
        scale = result["totalPercent"] / result["throughput"]
        parts = [copy["throughput"] * scale for copy in result["copies"]]
        work.append(Bar(*case, parts, f"{result['totalPercent']:.0f}%"))
        slowdown.append(Bar(*case, [result["slowdown"]], f"{result['slowdown']:.2f}x"))
        latency.append(Bar(*case, [p99], f"{content.number(p99)} ms"))
    tolerated = Mark(report["policy"]["toleratedSlowdown"], "the tolerated slowdown")
    yield chart(content.labelled(report, "Work done, by copy"), work, Mark(100, "one tenant alone"))
    yield chart(content.labelled(report, "Worst slowdown"), slowdown, tolerated)
    yield chart(content.labelled(report, "Worst p99 latency"), latency)


def _memory_chart(report: Report) -> str:
    bars = []
    for trial in report["memory"]:
        percent = 100 * (trial["greedyMiB"] or 0) / trial["shareMiB"]
        text = "ended" if trial["greedyMiB"] is None else f"{percent:.0f}%"
        bars.append(Bar(trial["mode"], trial["tenants"], [percent], text))
    title = content.labelled(report, "What the greedy copy got")
    return chart(title, bars, Mark(100, "its equal part"))


def _side_by_side(parts: Iterable[str]) -> str:
    return f'<div class="row">{"".join(parts)}</div>'
