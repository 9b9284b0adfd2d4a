from argparse import Action, ArgumentError, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from aliquot.cli.options import Parser
from aliquot.cli.values import explained
from aliquot.local.sim import Condition, inject_while_running, install_driver, run_simulated
from aliquot.local.sim_cards import parse_card
from aliquot.local.sim_faults import DRIVER_BRANCHES, HELP, USUAL_BRANCH, parse_fault
from aliquot.local.sim_links import parse_group
from aliquot.model.errors import BadInputError

EXAMPLE = "aliquot sim --gpu 'NVIDIA A30:24258' -- nvidia-smi"


class _PartitionLastCard(Action):
    def __call__(self, parser: ArgumentParser, options: Namespace, text: Any, *_: Any) -> None:
        try:
            if not options.gpu:
                raise BadInputError("it divides the --gpu before it; put one there")
            options.gpu[-1] = options.gpu[-1].with_mig(text)
        except BadInputError as error:
            raise ArgumentError(self, str(error)) from error


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--gpu",
        action="append",
        type=explained(parse_card),
        metavar="MODEL[:MIB]",
        help="one card; repeat it for more. With MIB, that is the total and none is reserved",
    )
    parser.add_argument(
        "--mig",
        action=_PartitionLastCard,
        metavar="PROFILES",
        help="divides the card before it into MIG instances, such as 3g.20gb,3g.20gb. "
        "With `empty`, NVML can make them",
    )
    parser.add_argument(
        "--nvlink",
        action="append",
        default=[],
        type=explained(parse_group),
        metavar="N,N",
        help="joins these cards by NVLink; repeat it for more groups (default: all SXM cards)",
    )
    meaning = "run nothing, but leave a driver root and its cdi.json there for `aliquot agent`"
    parser.add_option("--install", "FOLDER", meaning, Path)
    parser.add_argument(
        "--driver",
        type=int,
        choices=DRIVER_BRANCHES,
        default=USUAL_BRANCH,
        help="its branch: 570 is CUDA 12.8, and 615 limits cgroups (default: %(default)s)",
    )
    parser.add_argument(
        "--fault",
        action="append",
        default=[],
        type=explained(parse_fault),
        metavar="NAME",
        help=f"{HELP}. Without --gpu, it strikes the machine that is running",
    )
    parser.add_option("--into", "FOLDER", "that machine's folder, if --install made it", Path)
    parser.add_command()


def run(options: Namespace) -> int:
    if options.fault and not (options.gpu or options.command or options.install):
        inject_while_running(options.into, options.fault)
        return 0
    if not options.gpu or options.into:
        raise BadInputError(
            f"a new machine needs --gpu, and takes no --into; for example: {EXAMPLE}"
        )
    condition = Condition(options.driver, options.fault, options.nvlink)
    if bool(options.install) == bool(options.command):
        raise BadInputError(f"give either a command after --, or --install; for example: {EXAMPLE}")
    if options.command:
        return run_simulated(options.command, options.gpu, condition)
    try:
        install_driver(options.install, options.gpu, condition)
    except OSError as error:
        raise BadInputError(
            f"--install: {error.filename}: {error.strerror}; name a folder that you can create"
        ) from error
    return 0
