from argparse import Namespace
from functools import partial

from aliquot.cli.cluster import add_cluster, add_own_namespace, on_cluster
from aliquot.cli.options import Parser, add_namespace_or_all, add_output
from aliquot.model.errors import BadInputError
from aliquot.queries.bookings import fetch_bookings
from aliquot.tools.inspect.allowances import Parts, allowances_text, fetch_allowances
from aliquot.tools.inspect.text import inspect_text
from aliquot.tools.render.output import print_report

EXAMPLE = "aliquot inspect --offers -o markdown"


def add_common_arguments(parser: Parser) -> None:
    parser.add_argument("node", nargs="?", metavar="NODE", help="only this node")
    parser.add_argument("-d", "--details", action="store_true", help="list the pods too")
    add_cluster(parser)
    add_namespace_or_all(
        parser, "list only this namespace's pods or quotas; totals still count all"
    )


def add_arguments(parser: Parser) -> None:
    add_common_arguments(parser)
    parser.add_argument("--offers", action="store_true", help="what NVIDIA's resource names give")
    parser.add_argument("--quota", action="store_true", help="each ResourceQuota's true use")
    add_own_namespace(parser)
    add_output(parser, "markdown")


def run(options: Namespace) -> int:
    if options.output == "markdown" and (options.quota or not options.offers):
        raise BadInputError("-o markdown is for --offers alone; add that, or write -o text")
    if options.offers or options.quota:
        parts = Parts(options.offers, options.quota, options.node, options.namespace)
        report = on_cluster(options, fetch_allowances, parts, options.aliquot_namespace)
        as_text = partial(allowances_text, in_markdown=options.output == "markdown")
        print_report(report, options.output, as_text)
    else:
        bookings = on_cluster(
            options, fetch_bookings, options.node, options.namespace, options.aliquot_namespace
        )
        as_text = partial(inspect_text, details=options.details, namespace=options.namespace)
        print_report(bookings, options.output, as_text)
    return 0
