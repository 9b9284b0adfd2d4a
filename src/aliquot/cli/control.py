from argparse import Namespace
from pathlib import Path

from aliquot.cli.options import (
    CONTROL_PORT,
    WEBHOOK_PORT,
    Parser,
    add_cluster,
    add_installation,
    add_status_address,
    port,
)
from aliquot.control.server import ControlSettings, run_control
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.offline.cluster_file import read_config
from aliquot.serving.lifetime import serve
from aliquot.serving.status import Address

EXAMPLE = "aliquot control --config config.yaml --tls-dir /etc/aliquot/tls"


def add_arguments(parser: Parser) -> None:
    add_installation(parser)
    parser.add_argument(
        "--tls-dir",
        type=Path,
        default="/etc/aliquot/tls",
        metavar="FOLDER",
        help="holds the webhook's tls.crt and tls.key (default: %(default)s)",
    )
    parser.add_argument("--webhook-host", metavar="ADDRESS", help="(default: every address)")
    parser.add_argument(
        "--webhook-port",
        type=port,
        default=WEBHOOK_PORT,
        metavar="PORT",
        help="(default: %(default)s)",
    )
    add_status_address(parser, CONTROL_PORT)
    add_cluster(parser)


def run(options: Namespace) -> int:
    config = read_config(options.config, options.namespace)
    settings = ControlSettings(
        cluster=ClusterChoice(options.kubeconfig, options.context),
        config=config,
        own_namespace=options.namespace,
        address=Address(
            options.http_host, options.http_port or CONTROL_PORT, bool(options.http_port)
        ),
        tls_folder=options.tls_dir,
        webhook_host=options.webhook_host,
        webhook_port=options.webhook_port,
        extender_port=options.extender_port,
    )
    serve(lambda: run_control(settings))
    return 0
