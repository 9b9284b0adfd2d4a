from argparse import Namespace

from aliquot.cli.cluster import add_cluster, on_cluster
from aliquot.cli.options import Parser, add_output
from aliquot.cli.values import matching
from aliquot.model.errors import BadInputError
from aliquot.tools.cordon.cordon import Cards, cordon
from aliquot.tools.cordon.text import cordon_text
from aliquot.tools.render.output import print_report

EXAMPLE = "aliquot cordon gpu-1 --gpu 3"


def add_arguments(parser: Parser) -> None:
    name = matching("(nodes?/)?[a-z0-9][a-z0-9.-]*", "node's name", "see: kubectl get nodes")
    parser.add_argument("node", type=name, metavar="NODE", help="the card's node")
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="N",
        help="its index, as `inspect` shows it, or its UUID; may be repeated",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    add_cluster(parser)
    add_output(parser)


def cards_of(options: Namespace, verb: str) -> Cards:
    node = options.node.rpartition("/")[2]
    if not options.gpu:
        raise BadInputError(f"name a card with --gpu N; for the whole node: kubectl {verb} {node}")
    gpus = [name.strip() for listed in options.gpu for name in listed.split(",")]
    return Cards(node, gpus, options.dry_run)


def run(options: Namespace) -> int:
    report = on_cluster(options, cordon, cards_of(options, "cordon"))
    print_report(report, options.output, cordon_text)
    return 0
