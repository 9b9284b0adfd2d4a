import os
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from aliquot.cli.measuring import (
    add_node,
    check_node,
    count,
    new_file,
    number,
    place_of,
    save,
    tell,
)
from aliquot.cli.options import Parser, add_output
from aliquot.cli.output import print_notes, print_report
from aliquot.model import codec
from aliquot.model.errors import BadInputError
from aliquot.tools.files.text import display_name, read_json_text, read_text
from aliquot.tools.links.baseline import TOLERANCE_PERCENT, baseline_of, read_baseline
from aliquot.tools.links.joining import machines_measured, machines_of
from aliquot.tools.links.readers import KINDS, read_outputs
from aliquot.tools.links.report import LinksReport, judge, judge_against
from aliquot.tools.links.survey import Survey
from aliquot.tools.links.text import links_text

EXAMPLE = "aliquot links --from topo.txt smi.xml nvbandwidth.txt --baseline before.json"
_WITHOUT_DRIVER = (
    "pass --node NAME or --from FILE, or try: aliquot sim --gpu A30 --gpu A30 -- aliquot links"
)


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--from",
        dest="files",
        nargs="+",
        action="extend",
        metavar="FILE",
        help=f"measure nothing, but read saved output ('-' is standard input): {', '.join(KINDS)}",
    )
    parser.add_argument("--save", type=new_file, metavar="FILE", help="store a baseline there")
    parser.add_argument("--baseline", metavar="FILE", help="fail on a drop, or a missing card")
    parser.add_argument(
        "--tolerance",
        type=number(0, 100, "%"),
        metavar="PERCENT",
        help=f"the drop from the baseline that passes (default: {TOLERANCE_PERCENT:g})",
    )
    parser.add_argument(
        "--timeout",
        type=number(1, 86400, "s"),
        default=300,
        metavar="SECONDS",
        help="the time for one measurement or tool, or for the pod to start (default: %(default)s)",
    )
    add_output(parser)
    add_node(parser, "run as a pod on this node, which takes its cards whole")
    parser.add_argument("--gpus", type=count, metavar="N", help="cards for the pod (default: all)")


def run(options: Namespace) -> int:
    _check(options)
    before = options.baseline and read_baseline(options.baseline, read_json_text(options.baseline))
    machines, simulated = _survey(options)
    checks = judge(machines, is_live=not options.files)
    if before:
        tolerance = TOLERANCE_PERCENT if options.tolerance is None else options.tolerance
        checks.append(judge_against(before, machines, tolerance))
    report = LinksReport(
        simulated=simulated, checks=tuple(checks), node=options.node, machines=tuple(machines)
    )
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    try:
        if options.save and report.exit_status and _is_same(options.save, options.baseline):
            print_notes([f"{options.save} is kept as it was, because a check failed"])
        elif options.save:
            save(options.save, codec.encode(baseline_of(machines, simulated)) + "\n")
    finally:  # a full disk must not cost the run
        print_report(report.as_report(), options.output, partial(links_text, in_colour=in_colour))
    return report.exit_status


def _check(options: Namespace) -> None:
    check_node(options, "gpus")
    if options.files and options.node:
        raise BadInputError("--from reads files, and --node measures; leave one of them out")
    if options.baseline == "":
        raise BadInputError("--baseline: the name is empty; give a file that --save wrote")
    if options.tolerance is not None and not options.baseline:
        raise BadInputError("--tolerance is for a comparison; add --baseline FILE")
    if options.save and any(_is_same(options.save, name) for name in options.files or ()):
        raise BadInputError(f"--save would overwrite {options.save}; name another file")


def _is_same(path: Path, name: str | None) -> bool:
    return bool(name and path.exists() and os.path.exists(name) and path.samefile(name))


def _survey(options: Namespace) -> tuple[list[Survey], bool]:
    """The machines, and whether they are simulated."""
    if options.files:
        texts = {display_name(name): _read_output(name) for name in dict.fromkeys(options.files)}
        return machines_of(each for pair in texts.items() for each in read_outputs(*pair)), False
    measured = _measure(options)
    return machines_measured(measured), measured["simulated"]


def _read_output(name: str) -> str:
    try:
        return read_text(name)
    except BadInputError as error:
        raise BadInputError(f"{error} (--from reads the output of {', '.join(KINDS)})") from error


def _measure(options: Namespace) -> dict[str, Any]:
    if options.node:
        import asyncio

        from aliquot.tools.links.node import measure_on_node

        return asyncio.run(measure_on_node(place_of(options), options.gpus, options.timeout, tell))
    from aliquot.probes.interrupts import stopping_on_signals
    from aliquot.probes.links.measure import measure

    with stopping_on_signals():
        return measure(options.timeout, tell, _WITHOUT_DRIVER)
