import gc
from argparse import Namespace

from aliquot.cli.cluster import add_cluster, add_own_namespace, on_cluster
from aliquot.cli.options import Parser, add_namespace, add_output
from aliquot.model.cluster import Cluster
from aliquot.model.errors import UnavailableError
from aliquot.tools.files.cluster_file import read_cluster
from aliquot.tools.plan.manifests import read_manifests
from aliquot.tools.plan.planner import plan
from aliquot.tools.plan.report import has_findings, plan_report
from aliquot.tools.plan.text import plan_text
from aliquot.tools.render.output import print_notes, print_report

EXAMPLE = "aliquot plan examples/fraction.yaml --cluster examples/clusters/a30.yaml"
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def add_files(parser: Parser, how_many: str, without_cluster: str) -> None:
    parser.add_argument(
        "files",
        nargs=how_many,
        metavar="FILE",
        help="manifests, folders of them, kustomize folders, or -",
    )
    parser.add_argument(
        "--cluster",
        metavar="FILE",
        help=f"the nodes, their GPUs, and the config (default: {without_cluster})",
    )
    add_namespace(parser, "the namespace of objects that name none")
    add_output(parser)


def add_arguments(parser: Parser) -> None:
    add_files(parser, "+", "the live cluster, which is only read")
    add_cluster(parser)
    add_own_namespace(parser)


def run(options: Namespace) -> int:
    # Nearly all that is read stays in use, and the collector would go through it again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    manifests = read_manifests(options.files)
    if options.cluster is None:
        cluster, namespace = _live_cluster(options)
    else:
        cluster, namespace = read_cluster(options.cluster), "default"
    planned = plan(manifests, cluster, options.namespace or namespace)
    print_notes(planned.notes)
    simulated = any(node.inventory.simulated for node in cluster.nodes)
    report = {"simulated": simulated, **plan_report(planned), "skipped": list(cluster.skipped)}
    print_report(report, options.output, plan_text)
    return int(has_findings(planned))


def _live_cluster(options: Namespace) -> tuple[Cluster, str]:
    from aliquot.kube.client import Client
    from aliquot.kube.snapshot import read_cluster as read_live
    from aliquot.kube.snapshot import with_claims, with_precedence

    async def read(client: Client) -> tuple[Cluster, str]:
        cluster = await read_live(client, options.aliquot_namespace)
        cluster = await with_claims(client, cluster, options.aliquot_namespace)
        return await with_precedence(client, cluster), client.context_namespace

    try:
        return on_cluster(options, read)
    except UnavailableError as error:
        raise UnavailableError(
            f"{error}. To plan without a cluster, pass --cluster FILE, with for example: "
            "nodes: [{name: gpu-1, gpus: [{model: A30, memoryMiB: 24258}]}]"
        ) from error
