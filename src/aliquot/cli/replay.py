from argparse import Namespace
from collections.abc import Iterable

from aliquot.cli.options import Parser, add_output
from aliquot.cli.paths import new_file
from aliquot.model.errors import BadInputError
from aliquot.tools.render.output import print_report
from aliquot.tools.replay.departures import replay_with_departures
from aliquot.tools.replay.replay import ReplayPolicy, replay
from aliquot.tools.replay.text import replay_chart, replay_text
from aliquot.tools.replay.trace import read_nodes, read_pods, read_timed_pods, to_capacity

EXAMPLE = "aliquot replay --nodes nodes.csv --pods pods.csv --policy pack --policy best-fit"
POLICIES = "pack", "best-fit", "binpack", "spread"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--nodes",
        required=True,
        metavar="CSV",
        help="with the columns sn, cpu_milli, memory_mib, gpu, model",
    )
    parser.add_argument(
        "--pods",
        required=True,
        metavar="CSV",
        help="with the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec",
    )
    parser.add_argument(
        "--policy", action="append", choices=POLICIES, help="repeat it to compare (default: pack)"
    )
    meaning = "shuffle the pods, and cut or repeat them until they ask for every GPU"
    parser.add_option("--seed", "N", meaning, int)
    parser.add_option("--chart", "FILE.svg", "draw allocation against arrivals", new_file)
    meaning = "let pods come and go, by the columns creation_time and deletion_time, and wait"
    parser.add_argument("--departures", action="store_true", help=meaning)
    meaning = "with --departures, keep no room for the head of the queue"
    parser.add_argument("--no-kept-room", action="store_true", help=meaning)
    add_output(parser)


def run(options: Namespace) -> int:
    if options.chart and options.chart.suffix.lower() != ".svg":
        raise BadInputError(f"--chart: {options.chart}: the chart is SVG; end its name in .svg")
    policies = dict.fromkeys(options.policy or ["pack"])
    if options.departures:
        return _with_departures(options, policies)
    if options.no_kept_room:
        raise BadInputError("--no-kept-room: no pod waits in this replay; add --departures")
    nodes, pods = read_nodes(options.nodes), read_pods(options.pods)
    if options.seed is not None:
        pods = to_capacity(pods, nodes, options.seed)
    runs = [replay(nodes, pods, policy) for policy in policies]
    print_report(
        {**runs[0], "policies": runs}, options.output, replay_text, (options.chart, replay_chart)
    )
    return 0


def _with_departures(options: Namespace, policies: Iterable[ReplayPolicy]) -> int:
    for flag, value in (("--seed", options.seed), ("--chart", options.chart)):
        if value is not None:
            raise BadInputError(
                f"{flag}: this is for pods that never leave; drop it or --departures"
            )
    nodes, pods = read_nodes(options.nodes), read_timed_pods(options.pods)
    runs = [
        replay_with_departures(nodes, pods, each, not options.no_kept_room) for each in policies
    ]
    print_report({**runs[0], "policies": runs}, options.output, replay_text)
    return 0
