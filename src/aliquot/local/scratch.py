"""Temporary folders that the dynamic loader will be pointed at."""

import os
import shutil
import tempfile

from aliquot.host.files import make_folder

_LOADER_SEPARATORS = frozenset(" :;$\t\n")


class Scratch:
    """A descendant that changes user can reach `path`, but nobody can find it by listing."""

    def __init__(self) -> None:
        parent = os.path.abspath(tempfile.gettempdir())
        if _LOADER_SEPARATORS.intersection(parent):
            parent = "/tmp"
        self._outer = tempfile.mkdtemp(prefix="aliquot-", dir=parent)
        self.path = os.path.join(self._outer, os.urandom(8).hex())
        make_folder(self.path)
        os.chmod(self._outer, 0o711)

    def remove(self) -> None:
        shutil.rmtree(self._outer, ignore_errors=True)


def prepended(environment: dict[str, str], variable: str, path: str) -> dict[str, str]:
    return environment | {variable: ":".join(filter(None, (path, environment.get(variable))))}
