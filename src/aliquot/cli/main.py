"""The entry points. A command's module is imported only when it runs, to keep start-up short."""

import importlib
import os
import signal
import sys
from collections.abc import Callable, Container
from typing import NoReturn

from aliquot import __version__
from aliquot.cli.options import Parser
from aliquot.model.errors import AliquotError
from aliquot.tools.render.text import printable

GROUPS = {
    "to try it out, without a cluster": {
        "demo": "watch tenants share simulated GPUs",
        "plan": "admit and place manifests offline",
        "replay": "place a trace of pods, or play one of requests to parked tenants",
        "run": "run a command in a slice of this machine's GPU",
        "sim": "run a command on simulated GPUs",
    },
    "for those who run GPU pods": {
        "top": "watch what is used, in a cluster or on this machine",
        "inspect": "show what is booked in a cluster",
        "why": "say why a pod waits, or was ended",
        "resize": "change the memory or compute of a running pod's slice",
        "park": "move a pod's GPU memory to the host now",
        "wake": "bring a parked pod's GPU memory back now",
        "usage": "show who booked and used how many GPU-hours in a month",
        "web": "serve the web page on this machine",
    },
    "for administrators": {
        "doctor": "check what aliquot depends on in a cluster, or what depends on it",
        "cordon": "keep new pods off a card",
        "uncordon": "let a cordoned card take pods again",
        "drain": "cordon a card, and evict its pods",
        "audit": "test what is isolated between a GPU's tenants",
        "bench": "measure what sharing a GPU costs",
        "links": "check GPUs' bandwidth and topology",
        "operator": "check and change a cluster that runs NVIDIA's GPU Operator",
    },
    "to set it up; the chart runs the servers": {
        "completion": "print the script that completes aliquot's commands in a shell",
        "manifests": "print the objects that connect a cluster to aliquot",
        "control": "serve the webhook and the scheduler extender",
        "agent": "serve one node's GPUs",
        "console": "record and serve the history of use",
        "mps": "keep one node's MPS daemons running",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}
NO_WAY_TO_RUN = 2
_COMPLETE = "__complete"  # what saved scripts of 0.1.0 call


def main() -> NoReturn:
    _exit_with(lambda: dispatch("aliquot", sys.argv[1:]))


def kubectl_aliquot() -> NoReturn:
    _exit_with(lambda: dispatch("kubectl aliquot", sys.argv[1:]))


def kubectl_complete_aliquot() -> NoReturn:
    _exit_with(lambda: _complete(sys.argv[1:]))


def kubectl_inspect_cgpu() -> NoReturn:
    summary = "show what is booked, in cGPU's layout"
    _exit_with(lambda: _run("cgpu", "kubectl inspect cgpu", summary, sys.argv[1:]))


def dispatch(program: str, arguments: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from aliquot.cli.completion import answer_shell

        answer_shell(_list_of_commands(program, os.environ["COMP_LINE"].split()))
    if arguments and arguments[0] in COMMANDS:
        name, *rest = arguments
        return _run(name, f"{program} {name}", COMMANDS[name], rest)
    if arguments[:1] == [_COMPLETE]:
        return _complete(arguments[1:])
    parser = _overview(program)
    if arguments and arguments[0] not in ("-h", "--help", "--version"):
        parser.error(f"{arguments[0]} is no command; begin with one of {', '.join(COMMANDS)}")
    parser.parse_args(arguments or ["--help"])
    return 0


def command_parser(module: str, program: str, summary: str) -> Parser:
    command = importlib.import_module(f"aliquot.cli.{module}")
    parser = Parser(
        prog=program,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  {command.EXAMPLE}",
    )
    command.add_arguments(parser)
    parser.set_defaults(run=command.run)
    return parser


def _overview(program: str) -> Parser:
    groups = (
        f"{title}:\n" + "".join(f"  {name:<12}{summary}\n" for name, summary in group.items())
        for title, group in GROUPS.items()
    )
    parser = Parser(
        prog=program,
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description="\n".join(["Multi-tenant GPU sharing for Kubernetes.\n", *groups]),
        epilog="example:\n  aliquot demo",
    )
    parser.add_argument("--version", action="version", version=f"aliquot {__version__}")
    return parser


def _list_of_commands(program: str, typed: Container[str]) -> Parser:
    """For completion. Only the commands that were `typed` get their arguments."""
    parser = _overview(program)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog=program)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in typed:
            importlib.import_module(f"aliquot.cli.{name}").add_arguments(command)
    return parser


def _run(module: str, program: str, summary: str, arguments: list[str]) -> int:
    options = command_parser(module, program, summary).parse_command(arguments)
    status: int = options.run(options)
    return status


def _complete(words: list[str]) -> int:
    from aliquot.cli.completion import answer_kubectl

    print(*answer_kubectl(_list_of_commands("aliquot", words), words), sep="\n")
    return 0


def _exit_with(command: Callable[[], int]) -> NoReturn:
    """The one place where our errors become a line of text and an exit status."""
    try:
        status = command()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except (AliquotError, OSError) as error:
        print(f"aliquot: {printable(str(error))}", file=sys.stderr)
        status = NO_WAY_TO_RUN
    sys.exit(status)
