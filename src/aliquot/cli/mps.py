from argparse import Namespace

from aliquot.agent.mps.supervisor import supervise
from aliquot.cli.options import Parser
from aliquot.cli.paths import add_path

EXAMPLE = "aliquot mps --driver-root /run/nvidia/driver"


def add_arguments(parser: Parser) -> None:
    add_path(parser, "--host-root", "/", "where it sees the node's root")
    meaning = "where it sees the driver's files (default: as the agent finds)"
    add_path(parser, "--driver-root", None, meaning)
    add_path(parser, "--run-dir", "/run/aliquot", "as the agent's")


def run(options: Namespace) -> int:
    supervise(options.run_dir, options.host_root, options.driver_root)
    return 0
