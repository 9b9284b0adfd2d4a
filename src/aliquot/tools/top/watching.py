"""Asks for the figures again and again, in a cluster or on this machine."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, cast

from aliquot.gpu.nvml import HUNG_SECONDS, DriverFaultError
from aliquot.gpu.watchdog import Watchdog, ask_driver, require_driver
from aliquot.kube.client import ApiError, Client, list_all
from aliquot.kube.objects import OUR_PODS
from aliquot.local.usage import LocalUsage
from aliquot.model.errors import UnavailableError
from aliquot.queries.pods import seen_pod
from aliquot.queries.usage import ClusterUsage, Usage
from aliquot.queries.waste import waste_report
from aliquot.tools.cancelling import run_until_signal
from aliquot.tools.render.output import print_report
from aliquot.tools.render.text import printable
from aliquot.tools.top.screen import Screen
from aliquot.tools.top.text import ORDERS, top_text, waste_text


class Display(NamedTuple):
    output: str
    interval: float | None  # None prints once
    order: str
    of_waste: bool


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
    fetch = ClusterUsage(client, own_namespace, node, namespace).fetch
    try:
        if display.of_waste:
            usage = await fetch()
            pods = await list_all(client, OUR_PODS._replace(namespace=namespace or ""), seen_pod)
            print_report(waste_report(usage, pods), display.output, waste_text)
        else:
            await _show(fetch, display)
    except ApiError as error:
        if error.status == 403 and not namespace:
            raise UnavailableError(f"{error}. For one namespace, pass -n") from error
        raise UnavailableError(f"{error}. For this machine, pass --local") from error


async def _show(fetch: Callable[[], Awaitable[Usage]], display: Display) -> None:
    report, screen, problem = await fetch(), Screen(), ""
    if display.interval is None or display.output == "json" or not screen.can_redraw:
        print_report(report, display.output, partial(top_text, order=display.order))
        return

    async def keep_fresh(interval: float) -> None:
        """Apart from the keys, which a slow agent must not hold up."""
        nonlocal report, problem
        while True:
            await asyncio.sleep(interval)
            try:
                report, problem = await fetch(), ""
            except (ApiError, DriverFaultError) as error:
                problem = f"These figures are old: {error}"
            screen.wake()

    orders = deque(ORDERS)
    orders.rotate(-orders.index(display.order))
    fresh = asyncio.create_task(keep_fresh(display.interval))
    fresh.add_done_callback(lambda _: screen.wake())
    try:
        with screen.taken_over():
            while not fresh.done():
                notes = [*filter(None, [problem]), *report.get("skipped", ())]
                columns, room = screen.size
                lines = top_text(report, orders[0], (columns, room - len(notes)))
                screen.draw([*map(printable, notes), *lines], f"q quits; s sorts (by {orders[0]})")
                if b"q" in (keys := await screen.next_keys()):
                    return
                orders.rotate(-keys.count(b"s"))
        fresh.result()
    finally:
        fresh.cancel()
