"""Completion, by pressing Tab in real shells, and each command's example."""

import os
import pty
import shlex
import subprocess
from argparse import _SubParsersAction
from contextlib import suppress
from pathlib import Path

import pytest

from aliquot.cli.main import COMMANDS, command_parser
from tests.support import downloads
from tests.support.commands import ALIQUOT, ROOT, aliquot

PATH = f"{Path(ALIQUOT).parent}{os.pathsep}{os.environ['PATH']}"
SAVED = ROOT / "tests/cli/saved_completions"
HOME, END = "\x01", "\x05"
# For each shell: its start-up file, and what the script's last line says to put there.
START_UP = {
    "bash": (".bashrc", "source <(aliquot completion bash)"),
    "zsh": (
        ".zshrc",
        "bindkey -e; autoload compinit; compinit -u; source <(aliquot completion zsh)",
    ),
    "fish": (".config/fish/config.fish", "aliquot completion fish | source"),
}
COMPLETED = {
    "aliquot doc": "aliquot doctor",
    "aliquot operator upgrade-driver a100 --dry": "aliquot operator upgrade-driver a100 --dry-run",
    "aliquot inspect -o m": "aliquot inspect -o markdown",
    "aliquot doctor --output=j": "aliquot doctor --output=json",
    "aliquot plan --cluster tena": "aliquot plan --cluster tenants.yaml",
    "aliquot doctor --node tena": "aliquot doctor --node tena",
}


def parser_of(name):
    return command_parser(name, f"aliquot {name}", COMMANDS[name])


def with_subcommands(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for each in action.choices.values():
                yield from with_subcommands(each)


def type_into(shell, keys, home):
    program = shell if shell == "bash" else downloads.shells() / shell
    environment = {"PATH": PATH, "HOME": str(home), "TERM": "dumb", "LANG": "C.UTF-8"}
    ours, theirs = pty.openpty()
    command = ["timeout", "--foreground", "-sKILL", "100", "setsid", "--ctty", program, "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=environment, cwd=home, **streams):
        os.close(theirs)
        os.write(ours, f"{keys}exit\n".encode())
        with suppress(OSError):  # That is how a terminal ends.
            while os.read(ours, 4096):
                pass
    os.close(ours)


@pytest.mark.parametrize("is_saved", [False, True], ids=["printed", "saved from 0.1.0"])
@pytest.mark.parametrize("shell", START_UP)
def test_tab_completes_commands_flags_choices_and_files(shell, is_saved, tmp_path):
    file, line = START_UP[shell]
    if is_saved:
        line = line.replace(f"aliquot completion {shell}", f"cat {SAVED}/aliquot.{shell}")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(line)
    (tmp_path / "tenants.yaml").touch()
    keys = "".join(f"{typed}\t{HOME}echo {END} >>lines\n" for typed in COMPLETED)
    type_into(shell, keys, tmp_path)
    assert (tmp_path / "lines").read_text().splitlines() == list(COMPLETED.values())


def test_kubectl_completes_the_plugin():
    kubectl = downloads.kubernetes() / "bin/kubectl"
    command = [kubectl, "__complete", "aliquot", "doctor", "--lea"]
    environment = {"PATH": PATH, "KUBECONFIG": "/nonexistent"}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert [line.partition("\t")[0] for line in lines] == ["--leaving", ":4"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("completion ", ["bash", "zsh", "fish", ":4"]),
        ("completion bash z", [":4"]),
        ("doctor --output =", ["text", "json", ":4"]),
        ("doctor --bundle --sm", ["--smoke", ":4"]),
        ("operator nothing --dry", [":4"]),
        ("plan a.yaml ", [":0"]),
        ("run --memory 1Gi -- python --m", [":0"]),
        ("run --memory 1Gi python --m", [":0"]),
    ],
)
def test_what_is_offered_follows_from_what_was_typed(line, expected):
    offers = aliquot("__complete", *line.split(" ")).stdout.splitlines()
    assert [each.partition("\t")[0] for each in offers] == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example_of_its_own_that_parses(name):
    for parser in with_subcommands(parser_of(name)):
        (example,) = parser.format_help().partition("\nexample:\n")[2].splitlines()
        assert example.startswith(f"  {parser.prog}")
        ours = shlex.split(example.partition(" | ")[0].partition(" > ")[0])
        parser_of(name).parse_command(ours[2:])
