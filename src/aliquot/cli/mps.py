from argparse import Namespace
from pathlib import Path

from aliquot.agent.mps_folder import MpsFolder
from aliquot.agent.mps_supervisor import Supervisor, share_memory_through
from aliquot.cli.options import Parser
from aliquot.serving.lifetime import serve

EXAMPLE = "aliquot mps --driver-root /run/nvidia/driver"


def add_arguments(parser: Parser) -> None:
    for flag, default, meaning in (
        ("--driver-root", "/", "where it sees the driver's files"),
        ("--run-dir", "/run/aliquot", "as the agent's"),
    ):
        told = f"{meaning} (default: {default})"
        parser.add_argument(flag, type=Path, default=default, metavar="PATH", help=told)


def run(options: Namespace) -> int:
    folder = MpsFolder(options.run_dir.absolute(), options.driver_root.absolute())
    folder.become_supervisor()
    share_memory_through(folder.shm)
    serve(Supervisor(folder).run)
    return 0
