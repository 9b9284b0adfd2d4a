import os
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from aliquot.cli.cluster import add_node, check_node, on_cluster, pod_of
from aliquot.cli.options import Parser, add_output
from aliquot.cli.paths import new_file
from aliquot.cli.values import number, timeout, whole_number
from aliquot.model import codec
from aliquot.model.errors import BadInputError
from aliquot.tools.files.text import read_json_text
from aliquot.tools.links.baseline import TOLERANCE_PERCENT, baseline_of, read_baseline
from aliquot.tools.links.readers import KINDS
from aliquot.tools.links.report import LinksReport, judge, judge_against
from aliquot.tools.links.sources import measure_here, measure_node, read_machines
from aliquot.tools.links.text import links_text
from aliquot.tools.render.output import print_notes, print_report

EXAMPLE = "aliquot links --from topo.txt smi.xml nvbandwidth.txt --baseline before.json"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--from",
        dest="files",
        nargs="+",
        action="extend",
        metavar="FILE",
        help=f"measure nothing, but read saved output ('-' is standard input): {', '.join(KINDS)}",
    )
    parser.add_option("--save", "FILE", "store a baseline there", new_file)
    parser.add_argument("--baseline", metavar="FILE", help="fail on a drop, or a missing card")
    meaning = f"the drop from the baseline that passes (default: {TOLERANCE_PERCENT:g})"
    parser.add_option("--tolerance", "PERCENT", meaning, number(0, 100, "%"))
    meaning = "the time for one measurement or tool, or for the pod to start"
    parser.add_option("--timeout", "SECONDS", meaning, timeout, 300)
    add_output(parser)
    add_node(parser, "run as a pod on this node, which takes its cards whole")
    parser.add_option("--gpus", "N", "cards for the pod (default: all)", whole_number(1, 100))


def run(options: Namespace) -> int:
    _check(options)
    before = options.baseline and read_baseline(options.baseline, read_json_text(options.baseline))
    if options.files:
        machines, simulated = read_machines(options.files), False
    elif options.node:
        pod = pod_of(options, options.timeout)
        machines, simulated = on_cluster(options, measure_node, options.node, pod, options.gpus)
    else:
        machines, simulated = measure_here(options.timeout)
    checks = judge(machines, is_live=not options.files)
    if before:
        tolerance = TOLERANCE_PERCENT if options.tolerance is None else options.tolerance
        checks.append(judge_against(before, machines, tolerance))
    report = LinksReport(
        simulated=simulated, checks=tuple(checks), node=options.node, machines=tuple(machines)
    )
    if options.save and report.exit_status and _is_same(options.save, options.baseline):
        print_notes([f"{options.save} is kept as it was, because a check failed"])
        options.save = None
    as_text = partial(links_text, in_colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    baseline = options.save, lambda _: codec.encode(baseline_of(machines, simulated)) + "\n"
    print_report(report.as_report(), options.output, as_text, baseline)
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
