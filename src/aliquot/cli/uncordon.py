from argparse import Namespace

from aliquot.cli import cordon
from aliquot.cli.cluster import on_cluster
from aliquot.tools.cordon.cordon import uncordon
from aliquot.tools.cordon.text import cordon_text
from aliquot.tools.render.output import print_report

EXAMPLE = "aliquot uncordon gpu-1 --gpu 3"

add_arguments = cordon.add_arguments


def run(options: Namespace) -> int:
    report = on_cluster(options, uncordon, cordon.cards_of(options, "uncordon"))
    print_report(report, options.output, cordon_text)
    return 0
