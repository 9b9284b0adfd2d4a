import asyncio
import shutil
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aliquot.cli.options import Parser, add_cluster, add_namespace, add_output, add_own_namespace
from aliquot.cli.output import Report, print_report
from aliquot.gpu.nvml import HUNG_SECONDS, DriverFaultError
from aliquot.gpu.watchdog import Watchdog, ask_driver, require_driver
from aliquot.kube.client import ApiError, Client
from aliquot.kube.kubeconfig import ClusterChoice, has_kubeconfig
from aliquot.local.usage import LocalUsage
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.queries.usage import ClusterUsage
from aliquot.tools.render.text import BAR_WIDTH, printable
from aliquot.tools.top.screen import Screen
from aliquot.tools.top.text import top_text

EXAMPLE = "aliquot top -n research"
LONGEST_INTERVAL_SECONDS = 3600

Fetch = Callable[[], Awaitable[Report]]


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0.1 <= float(text) <= LONGEST_INTERVAL_SECONDS:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is no interval; write seconds from 0.1 to 3600")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("node", nargs="?", metavar="NODE", help="only this node")
    parser.add_argument(
        "--local", action="store_true", help="this machine, as when there is no kubeconfig"
    )
    parser.add_argument(
        "--interval",
        type=_seconds,
        default=2.0,
        metavar="SECONDS",
        help="between redraws (default: 2)",
    )
    parser.add_argument("--once", action="store_true", help="print once, as when piped")
    add_cluster(parser)
    add_namespace(parser, "list only this namespace's tenants")
    add_own_namespace(parser)
    add_output(parser)


def run(options: Namespace) -> int:
    names_a_cluster = options.kubeconfig or options.context or options.node or options.namespace
    if options.local and names_a_cluster:
        raise BadInputError("--local shows this machine; leave out the node, -n and the kubeconfig")
    is_local = options.local or not (names_a_cluster or has_kubeconfig())
    asyncio.run(_show(_this_machine(), options) if is_local else _show_cluster(options))
    return 0


def _this_machine() -> Fetch:
    """The first answer is awaited here, outside the event loop, so that Ctrl-C ends the wait."""
    advice = "pass --kubeconfig, or try: aliquot sim --gpu A30 -- aliquot top"
    usage = LocalUsage(require_driver(advice))
    first, later = [ask_driver(usage.report)], Watchdog(usage.report)

    async def fetch() -> Report:
        return first.pop() if first else await asyncio.to_thread(later.result, HUNG_SECONDS)

    return fetch


async def _show_cluster(options: Namespace) -> None:
    async with Client(ClusterChoice(options.kubeconfig, options.context)) as client:
        usage = ClusterUsage(client, options.aliquot_namespace, options.node, options.namespace)
        try:
            await _show(usage.fetch, options)
        except ApiError as error:
            if error.status == 403 and not options.namespace:
                raise UnavailableError(f"{error}. For one namespace, pass -n") from error
            raise UnavailableError(f"{error}. For this machine, pass --local") from error


async def _show(fetch: Fetch, options: Namespace) -> None:
    report = await fetch()
    if options.once or options.output == "json" or not sys.stdout.isatty():
        print_report(report, options.output, partial(top_text, width=BAR_WIDTH))
        return
    with Screen() as screen:
        problem: list[str] = []
        while True:
            width = max(10, min(shutil.get_terminal_size().columns - 2, 2 * BAR_WIDTH))
            notes = map(printable, report.get("skipped", ()))
            if not await screen.show(
                [*problem, *notes, *top_text(report, width)], options.interval
            ):
                return
            try:
                report, problem = await fetch(), []
            except (ApiError, DriverFaultError) as error:
                problem = [printable(f"These figures are old: {error}")]
