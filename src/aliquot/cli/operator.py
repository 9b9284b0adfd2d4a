import asyncio
import sys
from argparse import Namespace
from functools import partial

from aliquot.cli.cluster import add_cluster, add_own_namespace, add_pod, on_cluster, pod_of
from aliquot.cli.options import Parser, add_namespace, add_output
from aliquot.cli.values import matching, whole_number
from aliquot.kube.client import Client
from aliquot.model.errors import BadInputError
from aliquot.model.request import MOST_REPLICAS
from aliquot.model.sharing import MOST_MPS_CLIENTS
from aliquot.tools.operator.adopt import adopt
from aliquot.tools.operator.change import Change
from aliquot.tools.operator.nodes import Choice
from aliquot.tools.operator.profiles import Sharing
from aliquot.tools.operator.release import release
from aliquot.tools.operator.sharing import restore_sharing, set_sharing
from aliquot.tools.operator.status import read_status
from aliquot.tools.operator.text import difference_text, outcome_text, status_text
from aliquot.tools.operator.upgrade import upgrade_driver
from aliquot.tools.render.output import print_report, warn
from aliquot.tools.render.text import Report
from aliquot.tools.smoke.nodes import smoke_test

EXAMPLE = "aliquot operator status"
_timeout = whole_number(1, 7 * 86400)
_version = matching(
    r"[0-9][\w.-]{0,63}|sha256:[0-9a-f]{64}", "driver version", "write one such as 580.95.05"
)


def add_arguments(parser: Parser) -> None:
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
    parser.add_option(
        "--timeout", "SECONDS", "how long to wait without progress", _timeout, seconds
    )


def _add_sharing(parser: Parser) -> None:
    how = parser.add_mutually_exclusive_group(required=True)
    for flag, most in (("--time-slicing", MOST_REPLICAS), ("--mps", MOST_MPS_CLIENTS)):
        how.add_argument(flag, type=whole_number(2, most), metavar="N", help="replicas of a card")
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
    add_pod(parser, "the smoke pod", "--smoke-image")
    add_namespace(parser, "the smoke pod's namespace, as for kubectl")
    add_own_namespace(parser)


def run(options: Namespace) -> int:
    choice = _choice(options) if "nodes" in options else Choice()
    if options.action == "status":
        report = on_cluster(options, read_status, choice)
        print_report(report, options.output, status_text)
        return int(not report["ready"])
    report = on_cluster(options, _change, choice, options)
    print_report(report, options.output, outcome_text)
    return int(report["outcome"] not in ("done", "planned"))


def _choice(options: Namespace) -> Choice:
    if options.nodes and options.selector:
        raise BadInputError("both nodes and -l are given; choose nodes in one way")
    if options.action != "status" and not (options.nodes or options.selector.strip()):
        raise BadInputError("no node is chosen; name some, or pass -l with their labels")
    return Choice(tuple(options.nodes), options.selector)


async def _change(client: Client, choice: Choice, options: Namespace) -> Report:
    def show(differences: list[Report]) -> None:
        stream = sys.stderr if options.output == "json" else sys.stdout
        print(*difference_text(differences), sep="\n", file=stream, flush=True)

    change = Change(client, options.dry_run, options.timeout, show, warn)
    try:
        match options.action:
            case "adopt":
                return await adopt(change, choice, options.aliquot_namespace)
            case "release":
                return await release(change, choice, options.evict)
            case "sharing" if options.restore:
                return await restore_sharing(change, choice)
            case "sharing":
                sharing = Sharing(bool(options.mps), options.mps or options.time_slicing)
                return await set_sharing(change, choice, sharing)
            case _:
                pod, own = pod_of(options, None), options.aliquot_namespace
                smoke = partial(smoke_test, client, pod=pod, own_namespace=own, tell=warn)
                target = options.pool, options.version
                return await upgrade_driver(change, *target, options.fips_image, smoke)
    except asyncio.CancelledError:
        warn("interrupted; the same command goes on from here")
        raise
