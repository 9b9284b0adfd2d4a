"""A replay's outcome, as a table and as a chart."""

from typing import Any

from aliquot.tools.render.text import table

_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 20, 560, 320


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
    return table([["POLICY", "GPU ASKED", "GPU ALLOCATED", "PODS PLACED", "DROPPED"], *rows])


def replay_chart(runs: list[dict[str, Any]]) -> str:
    """SVG, with both axes in percent of the cluster's GPUs."""
    widest = max(100, *(run["askedPercent"] for run in runs))
    bottom, right = _TOP + _HEIGHT, _LEFT + _WIDTH

    def at(asked: float, allocated: float) -> tuple[float, float]:
        x, y = _LEFT + _WIDTH * asked / widest, bottom - _HEIGHT * allocated / 100
        return round(x, 1), round(y, 1)

    def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {more}>{words}</text>'

    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(_LEFT + _WIDTH / 2, bottom + 42, "GPU asked for, % of the cluster"),
        text(-_TOP - _HEIGHT / 2, 18, "GPU allocated, %", more='transform="rotate(-90)"'),
    ]
    for tick in range(0, 101, 20):
        x, y = at(tick * widest / 100, tick)
        parts += [
            f'<path d="M{_LEFT} {y}H{right}M{x} {_TOP}V{bottom}" stroke="#ddd"/>',
            text(_LEFT - 8, y + 4, str(tick), "end"),
            text(x, bottom + 18, f"{tick * widest / 100:.0f}"),
        ]
    for number, (run, colour) in enumerate(zip(runs, _COLOURS, strict=False)):
        points = " ".join("{},{}".format(*at(*point)) for point in run["curve"])
        label = f"{run['policy']}: {run['allocatedPercent']:.2f}%"
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>',
            text(_LEFT + 12, _TOP + 20 * (number + 1), label, "start", f'fill="{colour}"'),
        ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {right + 20} {bottom + 56}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
