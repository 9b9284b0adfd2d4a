from argparse import Namespace

from aliquot.agent.mps.supervisor import supervise
from aliquot.cli.options import Parser
from aliquot.cli.paths import add_paths

EXAMPLE = "aliquot mps --driver-root /run/nvidia/driver"


def add_arguments(parser: Parser) -> None:
    add_paths(
        parser,
        ("--host-root", "/", "where it sees the node's root"),
        ("--driver-root", None, "where it sees the driver's files (default: as the agent finds)"),
        ("--run-dir", "/run/aliquot", "as the agent's"),
    )


def run(options: Namespace) -> int:
    supervise(options.run_dir, options.host_root, options.driver_root)
    return 0
