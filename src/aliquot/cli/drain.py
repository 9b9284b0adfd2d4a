from argparse import Namespace

from aliquot.cli import cordon
from aliquot.cli.cluster import on_cluster
from aliquot.cli.options import Parser
from aliquot.cli.values import timeout
from aliquot.tools.cordon.drain import DrainedPod, drain
from aliquot.tools.cordon.text import drain_text, fate_text
from aliquot.tools.render.output import print_report, tell

EXAMPLE = "aliquot drain gpu-1 --gpu 3"


def add_arguments(parser: Parser) -> None:
    cordon.add_arguments(parser)
    parser.add_argument(
        "--force", action="store_true", help="also evict pods that no controller would replace"
    )
    parser.add_option("--timeout", "SECONDS", "how long to wait for the pods", timeout, 600)


def run(options: Namespace) -> int:
    def show_progress(pod: DrainedPod) -> None:
        if not options.dry_run and pod["state"] != "kept":
            tell(fate_text(pod))

    cards = cordon.cards_of(options, "drain")
    report = on_cluster(options, drain, cards, options.force, options.timeout, show_progress)
    print_report(report, options.output, drain_text)
    return int(not report["drained"])
