from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from aliquot.cli.options import Parser, add_output
from aliquot.cli.paths import new_file
from aliquot.cli.values import explained
from aliquot.model.duration import parse_seconds
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import MOST_OVERSELL
from aliquot.model.quantity import MIB, parse_quantity, parse_slice_mib
from aliquot.tools.render.output import print_report
from aliquot.tools.replay.departures import replay_with_departures
from aliquot.tools.replay.replay import ReplayPolicy, replay
from aliquot.tools.replay.requests import MODEL, SECONDS, TIME, Setting, read_calls, replay_requests
from aliquot.tools.replay.text import replay_chart, replay_text, requests_text
from aliquot.tools.replay.trace import read_nodes, read_pods, read_timed_pods, to_capacity

EXAMPLE = "aliquot replay --nodes nodes.csv --pods pods.csv --policy pack --policy best-fit"
POLICIES = "pack", "best-fit", "binpack", "spread"


def _oversell(text: str) -> float:
    with suppress(ValueError):
        if 1 <= float(text) <= MOST_OVERSELL:
            return float(text)
    raise ArgumentTypeError(f"{text[:40]!r} is no number from 1 to {MOST_OVERSELL}")


def _rate(text: str) -> int:
    if (mib := int(parse_quantity(text, "2Gi") / MIB)) < 1:
        raise BadInputError(f"{text[:40]!r} is under 1 MiB a second; give it a unit, as in 2Gi")
    return mib


_SIZE = explained(parse_slice_mib)
_FOR_PODS = "--nodes", "--pods", "--policy", "--seed", "--chart", "--departures", "--no-kept-room"
# In the order of a Setting's fields.
_FOR_REQUESTS: dict[str, tuple[str, str, Callable[[str], Any], str]] = {
    "--oversell": ("TIMES", "the config's oversell", _oversell, "4"),
    "--park-after": ("TIME", "each tenant's park-after", explained(parse_seconds), "4h"),
    "--memory": ("SIZE", "each tenant's slice", _SIZE, "24Gi"),
    "--card-memory": ("SIZE", "what a card has", _SIZE, "81051Mi"),
    "--park-rate": ("SIZE", "what a park copies in a second", explained(_rate), "2170Mi"),
    "--restore-rate": ("SIZE", "what a restore copies in a second", explained(_rate), "5650Mi"),
}


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--nodes",
        metavar="CSV",
        help="with the columns sn, cpu_milli, memory_mib, gpu, model",
    )
    parser.add_argument(
        "--pods",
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
    meaning = f"in place of pods, play requests with the columns {TIME}, {SECONDS}, {MODEL}"
    parser.add_option("--requests", "CSV", meaning, str)
    for flag, (metavar, meaning, parse, usual) in _FOR_REQUESTS.items():
        parser.add_option(flag, metavar, f"with --requests, {meaning} (default: {usual})", parse)
    add_output(parser)


def run(options: Namespace) -> int:
    if options.requests is not None:
        return _with_requests(options)
    if flag := _first_given(options, _FOR_REQUESTS):
        raise BadInputError(f"{flag}: this is for a trace of requests; add --requests CSV")
    if options.nodes is None or options.pods is None:
        raise BadInputError(f"give --nodes and --pods, or else --requests, as in: {EXAMPLE}")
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


def _with_requests(options: Namespace) -> int:
    if flag := _first_given(options, _FOR_PODS):
        raise BadInputError(f"{flag}: this is for a trace of pods; drop it or --requests")
    given = ((_value(options, flag), *rest[2:]) for flag, rest in _FOR_REQUESTS.items())
    setting = Setting._make(value or parse(usual) for value, parse, usual in given)
    if setting.slice_mib > setting.card_mib:
        raise BadInputError("--memory: a tenant must fit a card; lower it, or raise --card-memory")
    report = replay_requests(*read_calls(options.requests), setting)
    print_report(report, options.output, requests_text)
    return 0


def _value(options: Namespace, flag: str) -> Any:
    return getattr(options, flag.removeprefix("--").replace("-", "_"))


def _first_given(options: Namespace, flags: Iterable[str]) -> str | None:
    values = ((flag, _value(options, flag)) for flag in flags)
    return next((flag for flag, value in values if value is not None and value is not False), None)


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
