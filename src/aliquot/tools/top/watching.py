"""Asks for the figures again and again, in a cluster or on this machine."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, cast

from aliquot.gpu.nvml import HUNG_SECONDS, DriverFaultError
from aliquot.gpu.watchdog import Watchdog, ask_driver, require_driver
from aliquot.kube.client import ApiError, Client
from aliquot.local.usage import LocalUsage
from aliquot.model.errors import UnavailableError
from aliquot.queries.usage import ClusterUsage, Usage
from aliquot.tools.cancelling import run_until_signal
from aliquot.tools.render.output import print_report
from aliquot.tools.render.text import BAR_WIDTH, printable
from aliquot.tools.top.screen import Screen
from aliquot.tools.top.text import top_text


class Display(NamedTuple):
    output: str
    interval: float | None  # None prints once


def show_this_machine(display: Display) -> None:
    """The first answer is awaited here, outside the event loop, so that Ctrl-C ends the wait."""
    advice = "pass --kubeconfig, or try: aliquot sim --gpu A30 -- aliquot top"
    usage = LocalUsage(require_driver(advice))
    first, later = [ask_driver(usage.report)], Watchdog(usage.report)

    async def fetch() -> Usage:
        report = first.pop() if first else await asyncio.to_thread(later.result, HUNG_SECONDS)
        return cast(Usage, report)

    run_until_signal(_show(fetch, display))


async def show_cluster(
    client: Client, display: Display, own_namespace: str, node: str | None, namespace: str | None
) -> None:
    try:
        await _show(ClusterUsage(client, own_namespace, node, namespace).fetch, display)
    except ApiError as error:
        if error.status == 403 and not namespace:
            raise UnavailableError(f"{error}. For one namespace, pass -n") from error
        raise UnavailableError(f"{error}. For this machine, pass --local") from error


async def _show(fetch: Callable[[], Awaitable[Usage]], display: Display) -> None:
    report, screen = await fetch(), Screen()
    if display.interval is None or display.output == "json" or not screen.can_redraw:
        print_report(report, display.output, partial(top_text, width=BAR_WIDTH))
        return
    with screen.taken_over():
        problem: list[str] = []
        while True:
            width = max(10, min(screen.width - 2, 2 * BAR_WIDTH))
            lines = [*problem, *map(printable, report.get("skipped", ())), *top_text(report, width)]
            if not await screen.show(lines, display.interval):
                return
            try:
                report, problem = await fetch(), []
            except (ApiError, DriverFaultError) as error:
                problem = [printable(f"These figures are old: {error}")]
