from argparse import Namespace

from aliquot.cli.options import Parser
from aliquot.cli.values import compute_share, explained
from aliquot.enforce.guard.guard import Rules
from aliquot.local.slices import SliceRequest, run_in_slice
from aliquot.model.duration import parse_seconds
from aliquot.model.errors import BadInputError
from aliquot.model.grant import GUARD_TOLERANCE_MIB
from aliquot.model.quantity import parse_slice_mib

EXAMPLE = "aliquot run --memory 4Gi --compute 30 -- python train.py"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--memory",
        required=True,
        type=explained(parse_slice_mib),
        metavar="SIZE",
        help="GPU memory for CMD and all its descendants together, such as 4Gi",
    )
    parser.add_argument(
        "--grow-to",
        type=explained(parse_slice_mib),
        metavar="SIZE",
        help="let that grow as needed up to SIZE, within the card's free memory",
    )
    parser.add_argument(
        "--park-after",
        type=explained(parse_seconds),
        metavar="TIME",
        help="once they have been idle this long, move their GPU memory to the host until their "
        "next call",
    )
    parser.add_argument(
        "--compute",
        type=compute_share,
        metavar="PERCENT",
        help="their share of the GPU's time, all together",
    )
    parser.add_argument(
        "--burst", action="store_true", help="also use time that no other slice wants"
    )
    parser.add_argument(
        "--urgent", action="store_true", help="go before other slices' work, within its share"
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
    if options.burst and not options.compute:
        raise BadInputError("--burst goes beyond a compute share; add --compute PERCENT")
    if options.grow_to and options.grow_to < options.memory:
        raise BadInputError(
            f"--grow-to: {options.grow_to} MiB is less than --memory; "
            f"give {options.memory}Mi or more"
        )
    sizes = options.memory, options.compute, options.burst, options.urgent, options.grow_to
    request = SliceRequest(*sizes, options.park_after)
    rules = Rules(options.guard == "enforce", GUARD_TOLERANCE_MIB)
    return run_in_slice(options.command, request, options.gpu, rules)
