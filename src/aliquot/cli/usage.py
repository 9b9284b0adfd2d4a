import sys
from argparse import Namespace

from aliquot.cli.cluster import add_cluster, add_own_namespace, on_cluster
from aliquot.cli.options import Parser, add_namespace_or_all, add_output
from aliquot.cli.values import explained
from aliquot.kube.client import ApiError, Client
from aliquot.model.calendar import parse_month
from aliquot.model.errors import UnavailableError
from aliquot.queries.history import ClusterHistory, MonthUsage, parse_grouping
from aliquot.tools.render.output import encodable, print_notes, print_report
from aliquot.tools.usage.text import gaps_text, usage_csv, usage_text

EXAMPLE = "aliquot usage --month 2026-09 --by label:hub.jupyter.org/username -o csv"


def add_arguments(parser: Parser) -> None:
    parser.add_option("--month", "YYYY-MM", "in UTC (default: this one)", explained(parse_month))
    meaning = "namespace, model or label:KEY"
    parser.add_option("--by", "WHAT", meaning, explained(parse_grouping), "namespace")
    add_cluster(parser)
    add_namespace_or_all(parser, "only this namespace's pods")
    add_own_namespace(parser)
    add_output(parser, "csv")


def run(options: Namespace) -> int:
    report = on_cluster(options, _fetch, options)
    if options.output == "csv":
        print_notes(gaps_text(report))
        sys.stdout.write(encodable(usage_csv(report)))
    else:
        print_report(report, options.output, usage_text)
    return 0


async def _fetch(client: Client, options: Namespace) -> MonthUsage:
    history = ClusterHistory(client, options.aliquot_namespace)
    try:
        return await history.month(options.month, options.by, options.namespace)
    except ApiError as error:
        if error.status != 403 or options.namespace:
            raise
        raise UnavailableError(f"{error}. For one namespace, pass -n") from error
