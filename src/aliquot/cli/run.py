import sys
from argparse import Namespace

from aliquot.cli.options import Parser, explained
from aliquot.enforce.guard import Rules
from aliquot.local.slices import run_in_slice
from aliquot.model.errors import BadInputError
from aliquot.model.grant import GUARD_TOLERANCE_MIB, why_too_small
from aliquot.model.quantity import parse_slice_mib

EXAMPLE = "aliquot run --memory 4Gi -- python train.py"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--memory",
        required=True,
        type=explained(parse_slice_mib),
        metavar="SIZE",
        help="GPU memory for CMD and all its descendants together, such as 4Gi",
    )
    parser.add_argument(
        "--gpu",
        metavar="N",
        help="index or UUID (default: the first in CUDA_VISIBLE_DEVICES, or 0)",
    )
    parser.add_argument(
        "--guard",
        choices=("enforce", "observe"),
        default="enforce",
        help="end, or only report, processes that get past the limiter (default: %(default)s)",
    )
    parser.add_command()


def run(options: Namespace) -> int:
    if not options.command:
        raise BadInputError(f"there is nothing to run; give a command after --, as in: {EXAMPLE}")
    if problem := why_too_small(options.memory):
        print(f"aliquot: warning: --memory: {problem}", file=sys.stderr)
    rules = Rules(options.guard == "enforce", GUARD_TOLERANCE_MIB)
    return run_in_slice(options.command, options.memory, options.gpu, rules)
