from argparse import Namespace

from aliquot.cli.cluster import add_cluster, on_cluster
from aliquot.cli.options import Parser, add_namespace, add_output
from aliquot.cli.values import compute_share, explained, pod_name, timeout
from aliquot.model.errors import BadInputError
from aliquot.model.quantity import parse_slice_mib
from aliquot.tools.render.output import print_report
from aliquot.tools.resize.resize import Change, resize
from aliquot.tools.resize.text import DONE, resize_text

EXAMPLE = "aliquot resize notebook --memory 8Gi"


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("pod", type=pod_name, metavar="POD", help="a running pod")
    add("-c", "--container", metavar="NAME", help="which container, if several have a GPU")
    add(
        "--memory",
        type=explained(parse_slice_mib),
        metavar="SIZE",
        help="its new memory on each of its GPUs, such as 8Gi",
    )
    add("--compute", type=compute_share, metavar="PERCENT", help="its new share of their time")
    add("--reset", action="store_true", help="return to what the pod first asked for")
    add(
        "--timeout",
        type=timeout,
        default=30,
        metavar="SECONDS",
        help="how long to wait for an answer (default: %(default)s)",
    )
    add_cluster(parser)
    add_namespace(parser, "as for kubectl")
    add_output(parser)


def run(options: Namespace) -> int:
    if options.reset == bool(options.memory or options.compute):
        raise BadInputError("give --memory, --compute or both, or else --reset")
    pod = options.pod.rpartition("/")[2]
    change = Change(pod, options.namespace, options.container, options.memory, options.compute)
    progress = on_cluster(options, resize, change, options.timeout)
    print_report(progress, options.output, resize_text)
    return int(progress["state"] not in DONE)
