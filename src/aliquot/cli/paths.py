"""Arguments that name files. `run` has none, and starts sooner without pathlib."""

import os
from argparse import ArgumentTypeError
from pathlib import Path

from aliquot.cli.options import Parser, add_output


def new_file(text: str) -> Path:
    """Found out now, and not after a long run."""
    path = Path(text)
    may_create = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    if path.is_dir() or not (os.access(path, os.W_OK) if path.exists() else may_create):
        raise ArgumentTypeError(f"cannot write {text}; name a file in a folder that you can write")
    return path


def add_report_files(parser: Parser, page: str) -> None:
    add_output(parser)
    parser.add_option("--json", "FILE", "also write the report there", new_file)
    parser.add_option("--html", "FILE", f"also write {page} there", new_file)


def add_path(parser: Parser, flag: str, default: str | None, meaning: str) -> None:
    parser.add_option(flag, "PATH", meaning, lambda text: Path(os.path.abspath(text)), default)
