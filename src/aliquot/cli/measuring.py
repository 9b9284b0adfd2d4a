"""What the commands that measure have in common: figures, report files, and `--node`."""

import json
import os
import re
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from aliquot.cli.options import Parser, add_cluster, add_namespace
from aliquot.cli.output import Report
from aliquot.model.errors import BadInputError
from aliquot.tools.render.text import printable

if TYPE_CHECKING:
    from aliquot.tools.pods.place import Place

DEFAULT_IMAGE = "python:3.12-slim"
_FOR_A_NODE = ("image", "runtime_class", "namespace", "kubeconfig", "context")


def number(least: float, most: float, unit: str = "") -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= (value := float(text.removesuffix(unit))) <= most:
                return value
        raise ArgumentTypeError(f"{text!r} will not do; write a number from {least:g} to {most:g}")

    return parse


def count(text: str, least: int = 1, most: int = 100) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or not least <= int(text) <= most:
        raise ArgumentTypeError(f"{text!r} will not do; write a whole number, {least} to {most}")
    return int(text)


def new_file(text: str) -> Path:
    """Found out now, and not after a long run."""
    path = Path(text)
    may_create = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    if path.is_dir() or not (os.access(path, os.W_OK) if path.exists() else may_create):
        raise ArgumentTypeError(f"cannot write {text}; name a file in a folder that you can write")
    return path


def save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInputError(
            f"{path}: {error.strerror}; the report is on standard output"
        ) from error


def save_report(report: Report, options: Namespace, as_page: Callable[[Report], str]) -> None:
    """To the files that `--json` and `--html` name."""
    if options.json:
        save(options.json, json.dumps(report, indent=2) + "\n")
    if options.html:
        save(options.html, as_page(report))


def tell(text: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not stop the clean-up
        print(printable(text), file=sys.stderr, flush=True)


def add_node(parser: Parser, meaning: str) -> None:
    parser.add_argument("--node", metavar="NAME", help=meaning)
    parser.add_argument(
        "--image", help=f"the pod's image, with Python 3.11+ (default: {DEFAULT_IMAGE})"
    )
    parser.add_argument(
        "--runtime-class", metavar="NAME", help="the pod's RuntimeClass, if GPU pods need one"
    )
    add_cluster(parser)
    add_namespace(parser, "the pod's namespace, as for kubectl")


def check_node(options: Namespace, *further: str) -> None:
    """`further` names the command's own options that only a pod has a use for."""
    if options.node == "":
        raise BadInputError("--node: the name is empty; see: kubectl get nodes")
    given = [name for name in (*_FOR_A_NODE, *further) if getattr(options, name)]
    if given and not options.node:
        raise BadInputError(f"--{given[0].replace('_', '-')} is for a pod; add --node NAME")


def place_of(options: Namespace) -> "Place":
    """The API client is slow to import, so only a run on a node does that."""
    from aliquot.kube.kubeconfig import ClusterChoice
    from aliquot.tools.pods.place import Place

    cluster = ClusterChoice(options.kubeconfig, options.context)
    image = options.image or DEFAULT_IMAGE
    return Place(cluster, options.node, options.namespace, image, options.runtime_class)
