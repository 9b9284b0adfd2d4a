from argparse import Namespace

from aliquot.cli.cluster import add_cluster, add_own_namespace, on_cluster
from aliquot.cli.options import Parser, add_namespace_or_all, add_output
from aliquot.cli.values import number
from aliquot.kube.kubeconfig import has_kubeconfig
from aliquot.model.errors import BadInputError
from aliquot.tools.top.text import ORDERS
from aliquot.tools.top.watching import Display, show_cluster, show_this_machine

EXAMPLE = "aliquot top -n research"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("node", nargs="?", metavar="NODE", help="only this node")
    parser.add_argument(
        "--local", action="store_true", help="this machine, as when there is no kubeconfig"
    )
    parser.add_option("--interval", "SECONDS", "between redraws", number(0.1, 3600), 2)
    parser.add_argument("--once", action="store_true", help="print once, as when piped")
    meaning = "of cards and tenants; the key s changes it (default: name)"
    parser.add_argument("--sort", choices=ORDERS, default="name", help=meaning)
    meaning = "list idle and oversized slices, each with the command that mends it"
    parser.add_argument("--waste", action="store_true", help=meaning)
    add_cluster(parser)
    add_namespace_or_all(parser, "list only this namespace's tenants")
    add_own_namespace(parser)
    add_output(parser)


def run(options: Namespace) -> int:
    names_a_cluster = options.kubeconfig or options.context or options.node or options.namespace
    names_a_cluster = names_a_cluster or options.all_namespaces
    if options.local and names_a_cluster:
        raise BadInputError(
            "--local shows this machine; leave out the node, -n, -A and the kubeconfig"
        )
    if options.local and options.waste:
        raise BadInputError("--waste is for a cluster's pods; leave out --local")
    interval = None if options.once else options.interval
    display = Display(options.output, interval, options.sort, options.waste)
    if options.local or not (names_a_cluster or options.waste or has_kubeconfig()):
        show_this_machine(display)
    else:
        scope = options.aliquot_namespace, options.node, options.namespace
        on_cluster(options, show_cluster, display, *scope)
    return 0
