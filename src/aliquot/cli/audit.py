from argparse import Namespace

from aliquot.cli.cluster import add_node, add_start_timeout, check_node, on_cluster, pod_of
from aliquot.cli.options import Parser
from aliquot.cli.paths import add_report_files
from aliquot.probes.audit.measure import survey
from aliquot.probes.interrupts import stopping_on_signals
from aliquot.tools.audit.report import audit_of, compared_with, read_audit
from aliquot.tools.audit.text import audit_page, audit_text
from aliquot.tools.render.output import as_json, print_report, tell

EXAMPLE = "aliquot audit --node gpu-1 --compare before.json --html audit.html"
_WITHOUT_DRIVER = "pass --node NAME for a cluster, or try: aliquot sim --gpu A30 -- aliquot audit"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--gpu", metavar="N", help="index or UUID of a card or MIG instance (default: the first)"
    )
    parser.add_argument(
        "--allow-busy", action="store_true", help="take all free memory of a card that is in use"
    )
    parser.add_argument("--compare", metavar="OLD.json", help="show what changed since that audit")
    add_report_files(parser, "a page")
    add_node(parser, "run as pods on this node")
    add_start_timeout(parser, "each pod")


def run(options: Namespace) -> int:
    check_node(options, "timeout")
    old = None if options.compare is None else read_audit(options.compare)
    if options.node:
        from aliquot.tools.audit.node import survey_node

        pod = pod_of(options, options.timeout)
        facts, stranger = on_cluster(options, survey_node, options.node, pod, options.allow_busy)
    else:
        with stopping_on_signals():
            facts, stranger = survey(options.gpu, options.allow_busy, tell, _WITHOUT_DRIVER), None
    audit = audit_of(facts, stranger, options.node)
    report = (compared_with(old, audit) if old else audit).as_report()
    files = (options.json, as_json), (options.html, audit_page)
    print_report(report, options.output, audit_text, *files)
    return audit.exit_status
