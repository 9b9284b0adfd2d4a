"""The subcommands of `aliquot operator`."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from aliquot.cli.options import Parser, add_cluster, add_namespace, add_output, add_own_namespace
from aliquot.model.request import MOST_REPLICAS
from aliquot.model.sharing import MOST_MPS_CLIENTS
from aliquot.tools.smoke.nodes import DEFAULT_IMAGE

_LONGEST_TIMEOUT_SECONDS = 7 * 86400


def add_commands(parser: Parser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, summary: str, example: str) -> Parser:
        command: Parser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  aliquot operator {name} {example}",
        )
        command.set_defaults(action=name)
        add_cluster(command)
        add_output(command)
        return command

    status = add("status", "show the Operator's policy, operands and nodes", "gpu-1 -o json")
    _add_nodes(status)

    sharing = add("sharing", "set how NVIDIA's plugin shares cards", "gpu-1 --time-slicing 4")
    _add_nodes(sharing)
    _add_sharing(sharing)
    _add_change(sharing, 600)

    upgrade = add("upgrade-driver", "move a pool to a driver version", "a100 --version 580.95.05")
    _add_upgrade(upgrade)
    _add_change(upgrade, 1800)

    adopting = add("adopt", "move nodes from NVIDIA's plugin to aliquot's", "gpu-1 --dry-run")
    _add_nodes(adopting)
    add_own_namespace(adopting)
    _add_change(adopting, 600)

    releasing = add("release", "move nodes from aliquot's plugin to NVIDIA's", "gpu-1 --evict")
    _add_nodes(releasing)
    releasing.add_argument("--evict", action="store_true", help="evict aliquot's pods there")
    _add_change(releasing, 600)


def _add_nodes(parser: Parser) -> None:
    parser.add_argument("nodes", nargs="*", metavar="NODE", help="the nodes, by name")
    parser.add_argument("-l", "--selector", default="", help="or the nodes with these labels")


def _add_change(parser: Parser, seconds: int) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show the difference")
    parser.add_argument(
        "--timeout",
        type=_whole_number(1, _LONGEST_TIMEOUT_SECONDS),
        default=seconds,
        metavar="SECONDS",
        help="how long to wait without progress (default: %(default)s)",
    )


def _add_sharing(parser: Parser) -> None:
    how = parser.add_mutually_exclusive_group(required=True)
    for flag, most in (("--time-slicing", MOST_REPLICAS), ("--mps", MOST_MPS_CLIENTS)):
        how.add_argument(flag, type=_whole_number(2, most), metavar="N", help="replicas of a card")
    how.add_argument("--restore", action="store_true", help="put the nodes' own config back")


def _add_upgrade(parser: Parser) -> None:
    parser.add_argument("pool", metavar="POOL", help="an NVIDIADriver's name")
    parser.add_argument("--version", type=_version, required=True, help="a version or a digest")
    parser.add_argument(
        "--fips-image",
        action="append",
        default=[],
        metavar="IMAGE",
        help="a driver image that is fit for nodes in FIPS mode; may be repeated",
    )
    parser.add_argument(
        "--smoke-image",
        default=DEFAULT_IMAGE,
        metavar="IMAGE",
        help="the smoke pod's image, with Python 3.11+ (default: %(default)s)",
    )
    parser.add_argument("--runtime-class", metavar="NAME", help="the smoke pod's RuntimeClass")
    add_namespace(parser, "the smoke pod's namespace, as for kubectl")
    add_own_namespace(parser)


def _whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise ArgumentTypeError(
                f"{text!r} is not allowed; write a number from {least} to {most}"
            )
        return int(text)

    return parse


def _version(text: str) -> str:
    if not re.fullmatch(r"[0-9][\w.-]{0,63}|sha256:[0-9a-f]{64}", text, re.ASCII):
        raise ArgumentTypeError(f"{text!r} is no driver version; write one such as 580.95.05")
    return text
