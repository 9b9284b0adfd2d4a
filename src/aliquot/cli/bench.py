import json
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable

from aliquot.cli.cluster import add_node, check_node, on_cluster, pod_of
from aliquot.cli.options import Parser
from aliquot.cli.paths import add_report_files
from aliquot.cli.values import number, timeout, whole_number
from aliquot.model.errors import BadInputError
from aliquot.probes.bench.measure import measure
from aliquot.probes.bench.settings import ALONE, BUILT_IN, COMMAND, MODES, Settings
from aliquot.probes.interrupts import stopping_on_signals
from aliquot.tools.bench.page import bench_page
from aliquot.tools.bench.policy import draft_policy
from aliquot.tools.bench.text import bench_text
from aliquot.tools.render.output import as_json, print_report, tell

EXAMPLE = "aliquot bench --tenants 2,4 --tolerate 2.5 --html bench.html"
MOST_TENANTS = 48  # MPS serves no more
_USUAL = Settings()
_WITHOUT_DRIVER = "pass --node NAME for a cluster, or try: aliquot sim --gpu A30 -- aliquot bench"


def _tenants(text: str) -> list[int]:
    return sorted({whole_number(2, MOST_TENANTS)(part.strip()) for part in text.split(",")})


def _some_of(known: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        named = [part.strip() for part in text.split(",")]
        if unknown := [name for name in named if name not in known]:
            raise ArgumentTypeError(f"{unknown[0]!r} is unknown; choose from {','.join(known)}")
        return [name for name in known if name in named]

    return parse


def _pattern(text: str) -> str:
    try:
        return re.compile(text or "^").pattern
    except re.error as error:
        raise ArgumentTypeError(f"{text!r} is no regular expression: {error}") from error


def add_arguments(parser: Parser) -> None:
    def add(flag: str, kind: Callable[[str], object], name: str, meaning: str) -> None:
        usual = getattr(_USUAL, flag[2:].replace("-", "_"), None)
        parser.add_option(flag, name, meaning, kind, usual)

    add("--tenants", _tenants, "N,N", "how many copies share the card")
    add("--modes", _some_of(MODES), "LIST", "ways of sharing")
    add("--workloads", _some_of(BUILT_IN), "LIST", "what to run, unless CMD is given")
    add(
        "--step",
        _pattern,
        "REGEX",
        "the line that CMD prints after each step (default: a run is a step)",
    )
    meaning = "the most that the draft policy may slow a tenant"
    parser.add_option("--tolerate", "FACTOR", meaning, number(1, 1000, "x"), 2.5)
    add("--seconds", number(0.05, 3600, "s"), "SECONDS", "the length of each repeat")
    add("--warm-up", number(0, 3600, "s"), "SECONDS", "the time before the first repeat")
    add("--repeats", whole_number(1, 100), "N", "how often each is measured")
    add("--timeout", timeout, "SECONDS", "the time for one step, or for the pod to start")
    parser.add_argument("--burst", action="store_true", help="let slices use idle time")
    add("--gpu", str, "N", "index or UUID (default: the first in CUDA_VISIBLE_DEVICES, or 0)")
    parser.add_argument("--allow-busy", action="store_true", help="run on a card that is in use")
    add_report_files(parser, "a page with charts")
    add_node(parser, "run as a pod on this node, which takes a whole card")
    parser.add_command()


def run(options: Namespace) -> int:
    settings = _settings(options)
    if options.node:
        from aliquot.tools.pods.whole_card import report_of_whole_cards

        job = pod_of(options, settings.timeout), "bench", json.dumps(settings._asdict())
        report = on_cluster(options, report_of_whole_cards, options.node, *job)
        report["node"] = options.node
    else:
        with stopping_on_signals():
            report = measure(settings, tell, _WITHOUT_DRIVER)
    report["policy"] = draft_policy(report, options.tolerate)
    files = (options.json, as_json), (options.html, bench_page)
    print_report(report, options.output, bench_text, *files)
    return int(all(result["mode"] == ALONE for result in report["results"]))


def _settings(options: Namespace) -> Settings:
    if options.command and options.workloads is not _USUAL.workloads:
        raise BadInputError("--workloads names built-in ones; leave out either it or the command")
    if options.step and not options.command:
        raise BadInputError("--step describes a command's output; give that command after --")
    check_node(options)
    settings = Settings(**{name: getattr(options, name) for name in Settings._fields})
    return settings._replace(workloads=[COMMAND]) if options.command else settings
