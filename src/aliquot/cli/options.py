"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn

from aliquot.cli.values import namespace_name, port
from aliquot.model.errors import BadInputError
from aliquot.model.names import DEFAULT_NAMESPACE

WEBHOOK_PORT = 8443
EXTENDER_PORT = 8888
AGENT_PORT = 9410
CONTROL_PORT = 9411
CONSOLE_PORT = 9412


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today could stop working when a flag is added.
        super().__init__(
            **settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        self._takes_command = False

    def error(self, message: str) -> NoReturn:
        raise BadInputError(f"{message.removeprefix('argument ')} (see {self.prog} --help)")

    def add_option(
        self, flag: str, metavar: str, meaning: str, kind: Callable[[str], Any], default: Any = None
    ) -> None:
        """Its help ends with its default, if it has one."""
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        told = f"{meaning} (default: {shown})".lstrip() if default else meaning
        self.add_argument(flag, type=kind, default=default, metavar=metavar, help=told)

    def add_command(self) -> None:
        self._takes_command = True
        self.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD", help="what to run")

    def parse_command(self, arguments: list[str]) -> argparse.Namespace:
        ours = arguments.index("--") if "--" in arguments else len(arguments)
        joined: list[str] = []
        for argument in arguments[:ours]:
            # argparse would take `-1Gi` for a flag, and say that the value is missing.
            if (
                re.match(r"-\.?[0-9]", argument)
                and joined
                and re.fullmatch("--[a-z-]+", joined[-1])
            ):
                joined[-1] += f"={argument}"
            else:
                joined.append(argument)
        if self._subparsers:
            return self.parse_args(joined + arguments[ours:])
        if not self._takes_command:
            return self.parse_intermixed_args(arguments if ours < len(arguments) else joined)
        options = self.parse_args(joined + arguments[ours:])
        given = arguments[len(arguments) - len(options.command) :]
        options.command = given[1:] if given[:1] == ["--"] else given
        return options


def first_given(options: argparse.Namespace, *names: str) -> str:
    """As a flag, for a message."""
    return next((f"--{name.replace('_', '-')}" for name in names if getattr(options, name)), "")


def add_output(parser: Parser, *further: str) -> None:
    formats = ("text", "json", *further)
    parser.add_argument("-o", "--output", choices=formats, default="text", help="(default: text)")


def add_namespace(
    parser: argparse._ActionsContainer, meaning: str, default: str | None = None
) -> None:
    told = f"{meaning} (default: {default})" if default else meaning
    parser.add_argument(
        "-n", "--namespace", type=namespace_name, default=default, metavar="NAME", help=told
    )


def add_namespace_or_all(parser: Parser, meaning: str) -> None:
    """For a command that shows every namespace unless it is given one."""
    either = parser.add_mutually_exclusive_group()
    add_namespace(either, meaning)
    either.add_argument("-A", "--all-namespaces", action="store_true", help="as without -n")


def add_installation(parser: Parser) -> None:
    """What `control` and its manifests must agree on."""
    parser.add_argument("--config", metavar="FILE", help="aliquot's config, as YAML")
    add_namespace(parser, "aliquot's own namespace", DEFAULT_NAMESPACE)
    meaning = "the extender's port, on loopback"
    parser.add_option("--extender-port", "PORT", meaning, port, EXTENDER_PORT)


def _namespaced_name(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not re.fullmatch("[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise argparse.ArgumentTypeError(f"{text!r} names no object; write NAMESPACE/NAME")
    return namespace_name(namespace), name


def add_plugin_config_map(parser: argparse._ActionsContainer, meaning: str) -> None:
    parser.add_argument(
        "--device-plugin-configmap", type=_namespaced_name, metavar="NAMESPACE/NAME", help=meaning
    )


def add_status_address(parser: Parser, default_port: int) -> None:
    parser.add_argument("--http-host", metavar="ADDRESS", help="(default: every address)")
    meaning = f"for /healthz and /readyz, and with TLS /metrics (default: {default_port})"
    parser.add_option("--http-port", "PORT", meaning, port)
