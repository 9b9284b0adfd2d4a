from argparse import Namespace

from aliquot.cli.options import Parser
from aliquot.cli.plan import add_files
from aliquot.tools.demo.tenants import BUILT_IN, demo_report
from aliquot.tools.demo.text import demo_text
from aliquot.tools.files.cluster_file import read_cluster
from aliquot.tools.plan.manifests import read_manifests
from aliquot.tools.plan.planner import plan
from aliquot.tools.plan.report import has_findings
from aliquot.tools.render.output import print_notes, print_report

EXAMPLE = "aliquot demo"


def add_arguments(parser: Parser) -> None:
    add_files(parser, "*", "one A30")


def run(options: Namespace) -> int:
    manifests = read_manifests(options.files or [str(BUILT_IN / "tenants.yaml")])
    cluster = read_cluster(options.cluster or str(BUILT_IN / "cluster.yaml"))
    planned = plan(manifests, cluster, options.namespace or "default")
    print_notes(planned.notes)
    print_report(demo_report(planned, cluster), options.output, demo_text)
    return int(has_findings(planned))
