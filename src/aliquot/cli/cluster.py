"""The arguments of commands that reach a cluster, or start a pod in it."""

from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from aliquot.cli.options import Parser, add_namespace, add_output, first_given
from aliquot.cli.values import namespace_name, timeout
from aliquot.model.errors import BadInputError
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.tools.pods.settings import DEFAULT_IMAGE, START_SECONDS, PodSettings

if TYPE_CHECKING:
    from aliquot.kube.client import Client

P = ParamSpec("P")
T = TypeVar("T")


def add_cluster(parser: Parser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="as for kubectl")
    parser.add_argument("--context", metavar="NAME", help="as for kubectl")


def add_own_namespace(parser: Parser) -> None:
    meaning = "where aliquot runs, and has its config"
    parser.add_option("--aliquot-namespace", "NAME", meaning, namespace_name, DEFAULT_NAMESPACE)


def add_query(parser: Parser, namespace_meaning: str) -> None:
    add_cluster(parser)
    add_namespace(parser, namespace_meaning)
    add_own_namespace(parser)
    add_output(parser)


def add_pod(parser: Parser, pod: str, image_flag: str = "--image") -> None:
    meaning = f"{pod}'s image, with Python 3.11+ (default: {DEFAULT_IMAGE})"
    parser.add_argument(image_flag, dest="image", help=meaning)
    parser.add_argument(
        "--runtime-class", metavar="NAME", help=f"{pod}'s RuntimeClass, if GPU pods need one"
    )


def add_start_timeout(parser: Parser, pod: str) -> None:
    meaning = f"how long {pod} may take to start (default: {START_SECONDS})"
    parser.add_option("--timeout", "SECONDS", meaning, timeout)


def add_node(parser: Parser, meaning: str) -> None:
    parser.add_argument("--node", metavar="NAME", help=meaning)
    add_pod(parser, "the pod")
    add_cluster(parser)
    add_namespace(parser, "the pod's namespace, as for kubectl")


def check_node(options: Namespace, *further: str) -> None:
    """`further` names the command's own options that only a pod has a use for."""
    if options.node == "":
        raise BadInputError("--node: the name is empty; see: kubectl get nodes")
    for_a_pod = "image", "runtime_class", "namespace", "kubeconfig", "context", *further
    if not options.node and (flag := first_given(options, *for_a_pod)):
        raise BadInputError(f"{flag} is for a pod; add --node NAME")
    if options.node and getattr(options, "gpu", None):
        raise BadInputError("--gpu: on a node, the cluster chooses the card; leave it out")


def pod_of(options: Namespace, start_seconds: float | None) -> PodSettings:
    image, seconds = options.image or DEFAULT_IMAGE, start_seconds or START_SECONDS
    return PodSettings(options.namespace, image, options.runtime_class, seconds)


def on_cluster(
    options: Namespace,
    work: Callable[Concatenate["Client", P], Awaitable[T]],
    *arguments: P.args,
    **named: P.kwargs,
) -> T:
    """The API client is imported only here, since it takes longer to load than most plans take."""
    from aliquot.kube.client import Client
    from aliquot.kube.kubeconfig import ClusterChoice
    from aliquot.tools.cancelling import run_until_signal

    async def connected() -> T:
        async with Client(ClusterChoice(options.kubeconfig, options.context)) as client:
            return await work(client, *arguments, **named)

    return run_until_signal(connected())
