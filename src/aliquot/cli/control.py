import gc
from argparse import Namespace
from datetime import timedelta
from pathlib import Path

from aliquot.cli.cluster import add_cluster
from aliquot.cli.options import (
    CONTROL_PORT,
    WEBHOOK_PORT,
    Parser,
    add_installation,
    add_status_address,
)
from aliquot.cli.values import port, whole_number
from aliquot.control.certificates.secret import LONGEST_TURN
from aliquot.control.server import ControlSettings, run_control
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.installation import WEBHOOK_SECRET
from aliquot.serving.lifetime import serve
from aliquot.serving.status import Address
from aliquot.tools.files.cluster_file import read_config

EXAMPLE = "aliquot control --config config.yaml"
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def add_arguments(parser: Parser) -> None:
    add_installation(parser)
    certificate = parser.add_mutually_exclusive_group()
    certificate.add_argument(
        "--tls-dir",
        type=Path,
        metavar="FOLDER",
        help=f"follow tls.crt and tls.key there (default: keep its own in Secret {WEBHOOK_SECRET})",
    )
    certificate.add_argument(
        "--tls-rotation",
        type=whole_number(1, int(LONGEST_TURN.total_seconds())),
        default=30 * 86400,
        metavar="SECONDS",
        help="how often it replaces its own (default: 30 days)",
    )
    parser.add_argument("--webhook-host", metavar="ADDRESS", help="(default: every address)")
    parser.add_option("--webhook-port", "PORT", "", port, WEBHOOK_PORT)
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
        tls_turn=timedelta(seconds=options.tls_rotation),
        webhook_host=options.webhook_host,
        webhook_port=options.webhook_port,
        extender_port=options.extender_port,
    )
    # By default, the objects of a few calls that are under way set off a collection.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    serve(lambda: run_control(settings))
    return 0
