from argparse import Namespace

from aliquot.cli.cluster import add_query, on_cluster
from aliquot.cli.options import Parser
from aliquot.cli.values import explained
from aliquot.tools.render.output import print_notes, print_report
from aliquot.tools.why.facts import gather, parse_target
from aliquot.tools.why.report import FINDINGS, why_report
from aliquot.tools.why.text import why_text

EXAMPLE = "aliquot why deployment/inference -n shop"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "target",
        type=explained(parse_target),
        metavar="POD",
        help="a pod's name, or a workload such as deployment/NAME or job/NAME",
    )
    add_query(parser, "as for kubectl")


def run(options: Namespace) -> int:
    facts = on_cluster(
        options, gather, options.target, options.namespace, options.aliquot_namespace
    )
    print_notes(facts.cluster.notes if facts.cluster else ())
    report = why_report(facts)
    print_report(report, options.output, why_text)
    return int(any(pod["state"] in FINDINGS for pod in report["pods"]))
