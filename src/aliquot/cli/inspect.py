import asyncio
from argparse import Namespace
from functools import partial

from aliquot.cli.options import Parser, add_cluster, add_namespace, add_output
from aliquot.cli.output import Report, print_report
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.views.bookings import fetch_bookings
from aliquot.views.inspect import inspect_text

EXAMPLE = "aliquot inspect -d"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("node", nargs="?", metavar="NODE", help="only this node")
    parser.add_argument("-d", "--details", action="store_true", help="list the pods too")
    add_cluster(parser)
    add_namespace(parser, "list only this namespace's pods; totals still count all")
    add_output(parser)


def fetch(options: Namespace) -> Report:
    cluster = ClusterChoice(options.kubeconfig, options.context)
    return asyncio.run(fetch_bookings(cluster, options.node, options.namespace))


def run(options: Namespace) -> int:
    print_report(fetch(options), options.output, partial(inspect_text, details=options.details))
    return 0
