import asyncio
from argparse import Namespace
from pathlib import Path

from aliquot.agent.devices.driver_root import recorded
from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.mps.supervisor import ROUND_SECONDS, Supervisor, share_memory_through
from aliquot.cli.options import Parser
from aliquot.serving.lifetime import StartAfresh, run_together, serve

EXAMPLE = "aliquot mps --driver-root /run/nvidia/driver"


def add_arguments(parser: Parser) -> None:
    for flag, default, meaning in (
        ("--host-root", "/", "where it sees the node's root"),
        ("--driver-root", None, "where it sees the driver's files (default: as the agent finds)"),
        ("--run-dir", "/run/aliquot", "as the agent's"),
    ):
        told = f"{meaning} (default: {default})" if default else meaning
        parser.add_argument(flag, type=Path, default=default, metavar="PATH", help=told)


def run(options: Namespace) -> int:
    def driver_root() -> Path:
        given: Path | None = options.driver_root
        return (given or recorded(options.run_dir, options.host_root)).absolute()

    async def follow_agent() -> None:
        while driver_root() == folder.driver_root:
            await asyncio.sleep(ROUND_SECONDS)
        raise StartAfresh("the agent has found the driver elsewhere")

    folder = MpsFolder(options.run_dir.absolute(), driver_root())
    folder.become_supervisor()
    share_memory_through(folder.shm)
    serve(lambda: run_together(follow_agent(), Supervisor(folder).run()))
    return 0
