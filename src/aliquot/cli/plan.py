from argparse import Namespace

from aliquot.cli.options import Parser, add_namespace, add_output
from aliquot.cli.output import print_notes, print_report
from aliquot.model.errors import UnavailableError
from aliquot.offline.cluster_file import Cluster, read_cluster
from aliquot.offline.manifests import read_manifests
from aliquot.offline.planner import PlannedPod, plan
from aliquot.offline.report import has_findings, plan_report
from aliquot.views.plan import plan_text

EXAMPLE = "aliquot plan examples/fraction.yaml --cluster examples/clusters/a30.yaml"


def add_arguments(parser: Parser, how_many_files: str = "+") -> None:
    parser.add_argument(
        "files", nargs=how_many_files, metavar="FILE", help="manifests, folders of them, or -"
    )
    parser.add_argument("--cluster", metavar="FILE", help="the nodes, their GPUs, and the config")
    add_namespace(parser, "for objects that name none", "default")
    add_output(parser)


def plan_files(
    files: list[str], cluster_file: str | None, namespace: str
) -> tuple[list[PlannedPod], Cluster]:
    manifests = read_manifests(files)
    if cluster_file is None:
        raise UnavailableError(
            "no cluster to plan for; pass --cluster FILE, with for example: "
            "nodes: [{name: gpu-1, gpus: [{model: A30, memoryMiB: 24258}]}]"
        )
    cluster = read_cluster(cluster_file)
    print_notes(cluster.notes)
    return plan(manifests, cluster, namespace), cluster


def run(options: Namespace) -> int:
    pods, _ = plan_files(options.files, options.cluster, options.namespace)
    print_report(plan_report(pods), options.output, plan_text)
    return int(has_findings(pods))
