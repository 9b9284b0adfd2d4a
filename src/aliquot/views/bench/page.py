"""The report as one HTML page, which loads nothing else."""

from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from aliquot.views.bench import content
from aliquot.views.bench.charts import Bar, Mark, chart
from aliquot.views.bench.content import Report, Rows
from aliquot.views.text import printable


def bench_page(report: Report) -> str:
    head = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", f"aliquot bench: {content.subject(report)}"),
        f"<style>{Path(__file__).with_name('page.css').read_text()}</style></head><body>",
    )
    return "\n".join((*head, *_body(report), "</body></html>\n"))


def _body(report: Report) -> Iterator[str]:
    yield _element("h1", "What sharing this GPU costs")
    yield _element("p", f"{content.subject(report)}. {content.method(report)}", "soft")
    for warning in [content.SIMULATED] * report["simulated"] + report["notes"]:
        yield _element("p", warning, "warning")
    yield _element("h2", content.policy_title(report))
    yield _side_by_side(map(_rule, report["policy"]["rules"]))
    if report["notRun"]:
        yield _element("h2", "Not run")
        yield from (_element("p", line) for line in content.not_run(report))
    for workload in report["workloads"]:
        results = content.results_of(report, workload)
        yield _element("h2", content.workload_title(report, workload))
        yield _side_by_side(_charts(report, results))
        yield _table(content.comparison_rows(results))
        summary = _element("summary", content.labelled(report, "Each copy"))
        yield f"<details>{summary}{_table(content.copy_rows(results))}</details>"
    yield _element("p", content.LEGEND, "soft")
    if report["memory"]:
        yield _element("h2", content.labelled(report, "When one copy takes all the memory it can"))
        yield _memory_chart(report)
        yield _table(content.memory_rows(report))


def _rule(rule: Report) -> str:
    config = escape("\n".join(content.config_lines(rule)))
    words = _element("h3", content.verdict(rule)) + _element("p", rule["reason"])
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


def _table(rows: Rows) -> str:
    lines = (
        f"<tr>{''.join(_element('td' if index else 'th', cell) for cell in row)}</tr>"
        for index, row in enumerate(rows)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def _element(tag: str, text: object, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{escape(printable(str(text)))}</{tag}>"
