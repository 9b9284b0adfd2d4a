import asyncio
import time
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from aliquot.cli.measuring import new_file, number, tell
from aliquot.cli.options import Parser, add_cluster, add_namespace, add_output, add_own_namespace
from aliquot.cli.output import print_report
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.errors import BadInputError
from aliquot.model.findings import Findings
from aliquot.tools.doctor.examination import examine, examine_leaving
from aliquot.tools.doctor.gathering import Scope
from aliquot.tools.doctor.leaving.successors import SUCCESSORS
from aliquot.tools.doctor.support import write_archive
from aliquot.tools.pods.cancelling import until_signal
from aliquot.tools.render.findings import as_text
from aliquot.tools.smoke.nodes import DEFAULT_IMAGE, SmokeSettings

EXAMPLE = "aliquot doctor --smoke --node gpu-1"
DEFAULT_BUNDLE = "aliquot-support.tar.gz"
_USUAL = SmokeSettings()
_FOR_SMOKE = ("image", "runtime_class", "timeout")
_NOT_FOR_LEAVING = ("smoke", "bundle", "node", "namespace")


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
    parser.add_argument(
        "--image", help=f"that pod's image, with Python 3.11+ (default: {DEFAULT_IMAGE})"
    )
    parser.add_argument("--runtime-class", metavar="NAME", help="that pod's RuntimeClass, if any")
    parser.add_argument(
        "--timeout",
        type=number(1, 86400, "s"),
        metavar="SECONDS",
        help=f"how long that pod may take to start (default: {_USUAL.start_seconds})",
    )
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
    add_cluster(parser)
    add_namespace(parser, "where it tries its pods, as for kubectl")
    add_own_namespace(parser)
    add_output(parser)


def run(options: Namespace) -> int:
    _refuse_idle_flags(options)
    cluster = ClusterChoice(options.kubeconfig, options.context)
    if options.leaving:
        to = SUCCESSORS[options.to or "nvidia"]
        return _show(asyncio.run(examine_leaving(cluster, options.aliquot_namespace, to)), options)
    scope = Scope(options.aliquot_namespace, options.namespace, options.node or ())
    work = examine(cluster, scope, _smoke_settings(options), bool(options.bundle), tell)
    findings, files = asyncio.run(until_signal(work))
    status = _show(findings, options)
    if options.bundle:
        write_archive(options.bundle, files, time.time())
        tell(f"wrote {options.bundle}, which names your nodes, namespaces and GPU pods")
    return status


def _show(findings: Findings, options: Namespace) -> int:
    print_report(findings.as_report(), options.output, as_text)
    return findings.exit_status


def _refuse_idle_flags(options: Namespace) -> None:
    def given(names: tuple[str, ...]) -> str:
        return next((f"--{n.replace('_', '-')}" for n in names if getattr(options, n)), "")

    if options.leaving and (flag := given(_NOT_FOR_LEAVING)):
        raise BadInputError(f"--leaving only lists, and for the whole cluster; leave out {flag}")
    if options.to and not options.leaving:
        raise BadInputError("--to names what takes aliquot's place; add --leaving")
    if not options.smoke and (flag := given(_FOR_SMOKE)):
        raise BadInputError(f"{flag} is for the smoke pod; add --smoke")


def _smoke_settings(options: Namespace) -> SmokeSettings | None:
    if not options.smoke:
        return None
    return SmokeSettings(
        namespace=options.namespace,
        own_namespace=options.aliquot_namespace,
        image=options.image or _USUAL.image,
        runtime_class=options.runtime_class,
        start_seconds=options.timeout or _USUAL.start_seconds,
    )
