"""The report in a terminal."""

import textwrap

from aliquot.tools.bench import content
from aliquot.tools.render.text import Report, printable, table

_WIDTH = 96


def bench_text(report: Report) -> list[str]:
    lines = [content.subject(report), content.method(report)]
    lines += [content.SIMULATED] * report["simulated"]
    for workload in report["workloads"]:
        rows = content.comparison_rows(content.results_of(report, workload))
        lines += ["", content.workload_title(report, workload), *table(rows)]
    lines += ["", *_wrapped(content.LEGEND)]
    for note in report["notes"]:
        lines += _wrapped(note)
    if report["memory"]:
        title = content.labelled(report, "When one copy takes all the memory it can")
        lines += ["", title, *table(content.memory_rows(report))]
    if report["notRun"]:
        lines += ["", "Not run", *(f"  {line}" for line in content.not_run(report))]
    lines += ["", content.policy_title(report)]
    for rule in report["policy"]["rules"]:
        lines += ["", content.verdict(rule), *_wrapped(rule["reason"], indent="  ")]
        lines += (f"    {line}" for line in content.config_lines(rule))
    return [printable(line) for line in lines]


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
