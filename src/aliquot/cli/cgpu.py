from argparse import Namespace
from functools import partial

from aliquot.cli import inspect
from aliquot.cli.cluster import on_cluster
from aliquot.cli.options import Parser, add_output
from aliquot.queries.bookings import fetch_bookings
from aliquot.tools.inspect.cgpu import cgpu_text, cordon_lines
from aliquot.tools.render.output import print_notes, print_report

EXAMPLE = "kubectl inspect cgpu -d"


def add_arguments(parser: Parser) -> None:
    inspect.add_common_arguments(parser)
    add_output(parser)


def run(options: Namespace) -> int:
    report = on_cluster(options, fetch_bookings, options.node, options.namespace)
    print_notes(cordon_lines(report))
    print_report(report, options.output, partial(cgpu_text, details=options.details))
    return 0
