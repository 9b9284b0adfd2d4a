from argparse import Namespace
from functools import partial

from aliquot.cli import inspect
from aliquot.cli.options import Parser, add_output
from aliquot.cli.output import print_report
from aliquot.tools.inspect.cgpu import cgpu_text

EXAMPLE = "kubectl inspect cgpu -d"


def add_arguments(parser: Parser) -> None:
    inspect.add_common_arguments(parser)
    add_output(parser)


def run(options: Namespace) -> int:
    report = inspect.fetch(options)
    print_report(report, options.output, partial(cgpu_text, details=options.details))
    return 0
