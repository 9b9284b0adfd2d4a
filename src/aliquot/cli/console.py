import os
from argparse import Namespace
from pathlib import Path

from aliquot.cli.cluster import add_cluster
from aliquot.cli.options import CONSOLE_PORT, Parser, add_namespace, add_status_address
from aliquot.cli.values import port, whole_number
from aliquot.history.store import LONGEST_INTERVAL_SECONDS
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.serving.lifetime import serve
from aliquot.serving.status import Address
from aliquot.tools.console.page import PageSettings
from aliquot.tools.console.server import ConsoleSettings, run_console

EXAMPLE = "aliquot console --history /history/usage.db"
PROXY_PASSWORD = "ALIQUOT_PROXY_PASSWORD"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--history", type=Path, required=True, metavar="FILE", help="SQLite; made if it is missing"
    )
    seconds = whole_number(1, LONGEST_INTERVAL_SECONDS)
    parser.add_option("--interval", "SECONDS", "between two samples of use", seconds, 30)
    add_namespace(parser, "aliquot's own namespace", DEFAULT_NAMESPACE)
    add_status_address(parser, CONSOLE_PORT)
    meaning = f"serve the web page there; ${PROXY_PASSWORD} lets a proxy vouch for viewers"
    parser.add_option("--web-port", "PORT", meaning, port)
    add_cluster(parser)


def run(options: Namespace) -> int:
    page = PageSettings(options.http_host, options.web_port, os.getenv(PROXY_PASSWORD, "").strip())
    settings = ConsoleSettings(
        cluster=ClusterChoice(options.kubeconfig, options.context),
        own_namespace=options.namespace,
        address=Address(options.http_host, options.http_port or CONSOLE_PORT, is_chosen=True),
        history_file=options.history,
        interval=options.interval,
        page=page if options.web_port else None,
    )
    serve(lambda: run_console(settings))
    return 0
