from argparse import Namespace

from aliquot.cli.options import Parser
from aliquot.cli.plan import add_files
from aliquot.cli.values import port
from aliquot.model.errors import BadInputError
from aliquot.tools.demo.crowd import crowd_report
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
    parser.add_argument("--web", action="store_true", help="serve the web page of a busy fleet")
    parser.add_option("--port", "PORT", "for --web, on loopback (default: any that is free)", port)


def run(options: Namespace) -> int:
    if options.web:
        return _serve(options)
    if options.port:
        raise BadInputError("--port is for the web page; add --web")
    manifests = read_manifests(options.files or [str(BUILT_IN / "tenants.yaml")])
    cluster = read_cluster(options.cluster or str(BUILT_IN / "cluster.yaml"))
    planned = plan(manifests, cluster, options.namespace or "default")
    print_notes(planned.notes)
    report = demo_report(planned, cluster)
    if not (options.files or options.cluster):
        report["parking"] = crowd_report()
    print_report(report, options.output, demo_text)
    return int(has_findings(planned))


def _serve(options: Namespace) -> int:
    from aliquot.tools.cancelling import run_until_signal
    from aliquot.tools.demo.page import serve_demo

    if options.files or options.cluster or options.output != "text":
        raise BadInputError("--web shows a fleet of its own; leave out the files, --cluster and -o")
    run_until_signal(serve_demo(options.namespace, options.port or 0))
    return 0
