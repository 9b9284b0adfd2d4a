"""Temporary folders that the dynamic loader will be pointed at."""

import os
import shutil
import tempfile
from contextlib import ExitStack

from aliquot.host.files import make_folder

_LOADER_SEPARATORS = frozenset(" :;$\t\n")


def scratch_folder(cleanup: ExitStack) -> str:
    """A descendant that changes user can reach it, but nobody can find it by listing."""
    parent = os.path.abspath(tempfile.gettempdir())
    if _LOADER_SEPARATORS.intersection(parent):
        parent = "/tmp"
    outer = tempfile.mkdtemp(prefix="aliquot-", dir=parent)
    cleanup.callback(shutil.rmtree, outer, ignore_errors=True)
    make_folder(folder := os.path.join(outer, os.urandom(8).hex()))
    os.chmod(outer, 0o711)
    return folder


def prepended(environment: dict[str, str], variable: str, path: str) -> dict[str, str]:
    return environment | {variable: ":".join(filter(None, (path, environment.get(variable))))}
