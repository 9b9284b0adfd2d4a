from argparse import Namespace
from functools import partial

from aliquot.cli.cluster import add_cluster, on_cluster
from aliquot.cli.options import Parser, add_namespace, add_output
from aliquot.cli.values import pod_name, timeout
from aliquot.model.parking import PARK
from aliquot.tools.park.order import order, order_text
from aliquot.tools.render.output import print_report

EXAMPLE = "aliquot park notebook"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("pod", type=pod_name, metavar="POD", help="a running pod with park-after")
    parser.add_argument(
        "--timeout",
        type=timeout,
        default=120,
        metavar="SECONDS",
        help="how long to wait for the outcome (default: %(default)s)",
    )
    add_cluster(parser)
    add_namespace(parser, "as for kubectl")
    add_output(parser)


def run(options: Namespace, verb: str = PARK) -> int:
    pod = options.pod.rpartition("/")[2]
    outcome = on_cluster(options, order, verb, pod, options.namespace, options.timeout)
    print_report(outcome, options.output, partial(order_text, verb=verb))
    return int(not outcome["done"])
