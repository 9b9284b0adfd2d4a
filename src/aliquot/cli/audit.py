import time
from argparse import Namespace

from aliquot.cli.measuring import (
    add_node,
    check_node,
    new_file,
    number,
    place_of,
    save_report,
    tell,
)
from aliquot.cli.options import Parser, add_output
from aliquot.cli.output import print_report
from aliquot.model.errors import BadInputError
from aliquot.probes.audit.facts import Facts, Stranger
from aliquot.probes.audit.survey import survey
from aliquot.probes.interrupts import stopping_on_signals
from aliquot.tools.audit.report import Audit, audit_of, compared_with, parse_audit
from aliquot.tools.audit.text import audit_page, audit_text
from aliquot.tools.files.text import display_name, read_json_text

EXAMPLE = "aliquot audit --node gpu-1 --compare before.json --html audit.html"
_START_SECONDS = 300
_WITHOUT_DRIVER = "pass --node NAME for a cluster, or try: aliquot sim --gpu A30 -- aliquot audit"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--gpu", metavar="N", help="index or UUID of a card or MIG instance (default: the first)"
    )
    parser.add_argument(
        "--allow-busy", action="store_true", help="take all free memory of a card that is in use"
    )
    parser.add_argument("--compare", metavar="OLD.json", help="show what changed since that audit")
    add_output(parser)
    parser.add_argument("--json", type=new_file, metavar="FILE", help="also write the report there")
    parser.add_argument("--html", type=new_file, metavar="FILE", help="also write a page there")
    add_node(parser, "run as pods on this node")
    parser.add_argument(
        "--timeout",
        type=number(1, 86400, "s"),
        metavar="SECONDS",
        help=f"how long each pod may take to start (default: {_START_SECONDS})",
    )


def run(options: Namespace) -> int:
    check_node(options, "timeout")
    if options.node and options.gpu:
        raise BadInputError("--gpu: on a node, the cluster chooses the card; leave it out")
    old = None if options.compare is None else _read(options.compare)
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    audit = audit_of(*_survey(options), options.node, now)
    report = (compared_with(old, audit) if old else audit).as_report()
    try:
        save_report(report, options, audit_page)
    finally:
        print_report(report, options.output, audit_text)
    return audit.exit_status


def _read(name: str) -> Audit:
    return parse_audit(read_json_text(name), display_name(name))


def _survey(options: Namespace) -> tuple[Facts, Stranger | None]:
    if not options.node:
        with stopping_on_signals():
            return survey(options.gpu, options.allow_busy, tell, _WITHOUT_DRIVER), None
    import asyncio

    from aliquot.tools.audit.node import survey_node

    patience = options.timeout or _START_SECONDS
    return asyncio.run(survey_node(place_of(options), options.allow_busy, patience, tell))
