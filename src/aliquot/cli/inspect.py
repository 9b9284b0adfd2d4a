import asyncio
from argparse import Namespace
from functools import partial

from aliquot.cli.options import Parser, add_cluster, add_namespace, add_output, add_own_namespace
from aliquot.cli.output import Report, print_notes, print_report
from aliquot.kube.client import ApiError
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.snapshot import read_bookings, read_quota_bookings
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.placement.placer import Placer
from aliquot.queries.bookings import chosen_nodes, fetch_bookings
from aliquot.queries.offers import offers_report
from aliquot.queries.quota import quota_report
from aliquot.tools.inspect.offers import offers_markdown, offers_text
from aliquot.tools.inspect.quota import quota_text
from aliquot.tools.inspect.text import inspect_text

EXAMPLE = "aliquot inspect --offers -o markdown"


def add_common_arguments(parser: Parser) -> None:
    parser.add_argument("node", nargs="?", metavar="NODE", help="only this node")
    parser.add_argument("-d", "--details", action="store_true", help="list the pods too")
    add_cluster(parser)
    add_namespace(parser, "list only this namespace's pods or quotas; totals still count all")


def add_arguments(parser: Parser) -> None:
    add_common_arguments(parser)
    parser.add_argument("--offers", action="store_true", help="what NVIDIA's resource names give")
    parser.add_argument("--quota", action="store_true", help="each ResourceQuota's true use")
    add_own_namespace(parser)
    add_output(parser, "markdown")


def fetch(options: Namespace) -> Report:
    cluster = ClusterChoice(options.kubeconfig, options.context)
    return asyncio.run(fetch_bookings(cluster, options.node, options.namespace))


def run(options: Namespace) -> int:
    if options.output == "markdown" and (options.quota or not options.offers):
        raise BadInputError("-o markdown is for --offers alone; add that, or write -o text")
    if not (options.offers or options.quota):
        print_report(fetch(options), options.output, partial(inspect_text, details=options.details))
        return 0
    report: Report = {}
    skipped: set[str] = set()
    parts = []
    if options.offers:
        report |= _offers(options)
        skipped.update(report["skipped"])
        parts.append(offers_markdown if options.output == "markdown" else offers_text)
    if options.quota:
        report |= _quotas(options)
        skipped.update(report["skipped"])
        parts.append(quota_text)
    report["skipped"] = sorted(skipped)
    print_report(
        report, options.output, lambda r: [x for part in parts for x in ("", *part(r))][1:]
    )
    return 0


def _offers(options: Namespace) -> Report:
    choice = ClusterChoice(options.kubeconfig, options.context)
    cluster = asyncio.run(read_bookings(choice, options.aliquot_namespace))
    ledger = Placer.of(cluster).ledger
    names = chosen_nodes([node.name for node in cluster.nodes], options.node)
    if cluster.config.nvidia_gpu == "ignore":
        print_notes(["nvidiaGpu is ignore, so aliquot serves none of NVIDIA's names"])
        names = []
    return offers_report(map(ledger.node, names), cluster.config) | {"skipped": cluster.skipped}


def _quotas(options: Namespace) -> Report:
    choice = ClusterChoice(options.kubeconfig, options.context)
    try:
        cluster = asyncio.run(
            read_quota_bookings(choice, options.aliquot_namespace, options.namespace)
        )
    except ApiError as error:
        if error.status != 403 or options.namespace:
            raise
        raise UnavailableError(f"{error}, or name your own namespace with -n") from error
    return quota_report(Placer.of(cluster).quotas.standings()) | {"skipped": cluster.skipped}
