"""Completion is argcomplete's, which reads the parsers when Tab is pressed."""

import io
import os
import shlex
from argparse import REMAINDER, Action, Namespace
from typing import Any

import argcomplete

from aliquot.cli.options import Parser

EXAMPLE = "aliquot completion bash"
_PROGRAMS = ("aliquot", "kubectl-aliquot")
_PATHS = ("FILE", "FOLDER", "PATH", "CSV")
_HOW_TO_LOAD = {
    "bash": "In ~/.bashrc: source <(aliquot completion bash)",
    "zsh": "In ~/.zshrc, after compinit: source <(aliquot completion zsh)",
    "fish": "In config.fish: aliquot completion fish | source",
}
# argcomplete's answer to fish has the lines that kubectl wants: a word, a tab and its meaning.
_AS_FISH = {"_ARGCOMPLETE_SHELL": "fish", "_ARGCOMPLETE_IFS": "\n", "_ARGCOMPLETE_DFS": "\t"}
_WITH_FILES, _WITHOUT_FILES = ":0", ":4"


def add_arguments(parser: Parser) -> None:
    parser.add_argument(
        "shell", choices=_HOW_TO_LOAD, help="the script's last line says how to load it"
    )


def run(options: Namespace) -> int:
    print(argcomplete.shellcode(_PROGRAMS, use_defaults=False, shell=options.shell))
    print(f"# {_HOW_TO_LOAD[options.shell]}")
    return 0


class _Files(argcomplete.completers.FilesCompleter):
    was_asked = False

    def __call__(self, prefix: str, **context: Any) -> list[str]:
        action: Action = context["action"]
        if action.metavar not in _PATHS and action.nargs != REMAINDER:
            return []
        self.was_asked = True
        return super().__call__(prefix)


def answer_shell(parser: Parser) -> None:
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=_Files())


def answer_kubectl(parser: Parser, words: list[str]) -> list[str]:
    """The last word is the one being typed. Scripts that 0.1.0 printed ask in this way too."""
    *typed, current = words or [""]
    if current.startswith("--") and "=" in current:
        flag, _, current = current.partition("=")
        typed.append(flag)
    # bash makes a word of the sign in `--output=json`.
    typed, current = [word for word in typed if word != "="], current.removeprefix("=")
    line = f"{shlex.join(['aliquot', *typed])} {current and shlex.quote(current)}"
    os.environ.update(_AS_FISH, COMP_LINE=line, COMP_POINT=str(len(line)))
    os.environ["_ARGCOMPLETE"] = "1"
    offers, files = io.StringIO(), _Files()
    argcomplete.autocomplete(
        parser,
        always_complete_options=False,
        exit_method=lambda _: None,
        output_stream=offers,
        append_space=False,
        default_completer=files,
    )
    return [_WITH_FILES] if files.was_asked else [*offers.getvalue().splitlines(), _WITHOUT_FILES]
