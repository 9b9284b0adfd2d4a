"""Arguments that name files. `run` has none, and starts sooner without pathlib."""

import os
from argparse import ArgumentTypeError
from pathlib import Path

from aliquot.cli.options import Parser, add_output


def _absolute(text: str) -> Path:
    return Path(os.path.abspath(text))


def new_file(text: str) -> Path:
    """Found out now, and not after a long run."""
    path = Path(text)
    may_create = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    if path.is_dir() or not (os.access(path, os.W_OK) if path.exists() else may_create):
        raise ArgumentTypeError(f"cannot write {text}; name a file in a folder that you can write")
    return path


def add_report_files(parser: Parser, page: str) -> None:
    add_output(parser)
    parser.add_argument("--json", type=new_file, metavar="FILE", help="also write the report there")
    parser.add_argument("--html", type=new_file, metavar="FILE", help=f"also write {page} there")


def add_paths(parser: Parser, *paths: tuple[str, str | None, str]) -> None:
    """Each is a flag, its default and its meaning."""
    for flag, default, meaning in paths:
        told = f"{meaning} (default: {default})" if default else meaning
        parser.add_argument(flag, type=_absolute, default=default, metavar="PATH", help=told)
