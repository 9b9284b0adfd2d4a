from argparse import Namespace
from pathlib import Path

from aliquot.cli.options import Parser, explained
from aliquot.local.sim import install_driver, run_simulated
from aliquot.local.sim_cards import parse_card
from aliquot.model.errors import BadInputError

EXAMPLE = "aliquot sim --gpu 'NVIDIA A30:24258' -- nvidia-smi"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--gpu",
        action="append",
        required=True,
        type=explained(parse_card),
        metavar="MODEL[:MIB]",
        help="one card; repeat it for more. With MIB, that is the total and none is reserved",
    )
    parser.add_argument(
        "--install",
        type=Path,
        metavar="FOLDER",
        help="run nothing, but leave a driver root and its cdi.json there for `aliquot agent`",
    )
    parser.add_command()


def run(options: Namespace) -> int:
    if bool(options.install) == bool(options.command):
        raise BadInputError(f"give either a command after --, or --install; for example: {EXAMPLE}")
    if options.command:
        return run_simulated(options.command, options.gpu)
    try:
        install_driver(options.install, options.gpu)
    except OSError as error:
        raise BadInputError(
            f"--install: {error.filename}: {error.strerror}; name a folder that you can create"
        ) from error
    return 0
