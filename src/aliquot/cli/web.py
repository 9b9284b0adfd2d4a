from argparse import Namespace

from aliquot.cli.cluster import add_cluster, add_own_namespace, on_cluster
from aliquot.cli.options import Parser, add_namespace_or_all
from aliquot.cli.values import port
from aliquot.tools.web.cluster import serve_cluster

EXAMPLE = "aliquot web -n research"


def add_arguments(parser: Parser) -> None:
    parser.add_option("--port", "PORT", "on loopback (default: any that is free)", port)
    add_cluster(parser)
    add_namespace_or_all(parser, "begin in this namespace")
    add_own_namespace(parser)


def run(options: Namespace) -> int:
    scope = options.aliquot_namespace, options.namespace
    on_cluster(options, serve_cluster, *scope, options.port or 0)
    return 0
