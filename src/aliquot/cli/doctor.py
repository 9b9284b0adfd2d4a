from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from aliquot.cli.cluster import add_pod, add_query, add_start_timeout, on_cluster, pod_of
from aliquot.cli.options import Parser, first_given
from aliquot.cli.paths import new_file
from aliquot.model.errors import BadInputError
from aliquot.tools.doctor.gathering import Scope
from aliquot.tools.doctor.leaving.reading import read_holdings
from aliquot.tools.doctor.leaving.report import leaving_report
from aliquot.tools.doctor.leaving.successors import SUCCESSORS
from aliquot.tools.doctor.report import examine
from aliquot.tools.doctor.support import write_archive
from aliquot.tools.render.findings import as_text
from aliquot.tools.render.output import print_report, tell

EXAMPLE = "aliquot doctor --smoke --node gpu-1"
DEFAULT_BUNDLE = "aliquot-support.tar.gz"


def _node_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise ArgumentTypeError("a name is empty; see: kubectl get nodes")
    return names


def _absent_file(text: str) -> Path:
    if (path := new_file(text)).exists():
        raise ArgumentTypeError(f"{text} exists; remove it, or name another file")
    return path


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "--node",
        action="extend",
        type=_node_names,
        metavar="NAME",
        help="only this node; may be repeated (default: all that show a GPU)",
    )
    parser.add_argument("--smoke", action="store_true", help="also run a small GPU pod on each")
    add_pod(parser, "that pod")
    add_start_timeout(parser, "that pod")
    parser.add_argument(
        "--bundle",
        nargs="?",
        const=DEFAULT_BUNDLE,
        type=_absent_file,
        metavar="FILE",
        help="also write a support archive, without secrets (default: %(const)s)",
    )
    parser.add_argument(
        "--leaving", action="store_true", help="instead, list what still depends on aliquot"
    )
    parser.add_argument(
        "--to",
        type=str.lower,
        choices=SUCCESSORS,
        help="with --leaving, keep what this system serves (default: nvidia)",
    )
    add_query(parser, "where it tries its pods, as for kubectl")


def run(options: Namespace) -> int:
    _refuse_idle_flags(options)
    if options.leaving:
        held = on_cluster(options, read_holdings, options.aliquot_namespace)
        findings = leaving_report(held, SUCCESSORS[options.to or "nvidia"])
    else:
        scope = Scope(options.aliquot_namespace, options.namespace, options.node or ())
        smoke = pod_of(options, options.timeout) if options.smoke else None
        findings, files = on_cluster(options, examine, scope, smoke, bool(options.bundle))
    print_report(findings.as_report(), options.output, as_text)
    if options.bundle:
        write_archive(options.bundle, files)
        tell(f"wrote {options.bundle}, which names your nodes, namespaces and GPU pods")
    return findings.exit_status


def _refuse_idle_flags(options: Namespace) -> None:
    if options.leaving and (flag := first_given(options, "smoke", "bundle", "node", "namespace")):
        raise BadInputError(f"--leaving only lists, and for the whole cluster; leave out {flag}")
    if options.to and not options.leaving:
        raise BadInputError("--to names what takes aliquot's place; add --leaving")
    if not options.smoke and (flag := first_given(options, "image", "runtime_class", "timeout")):
        raise BadInputError(f"{flag} is for the smoke pod; add --smoke")
