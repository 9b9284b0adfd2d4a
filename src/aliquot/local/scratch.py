"""Temporary folders that the dynamic loader will be pointed at."""

import glob
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress

from aliquot.host import proc
from aliquot.host.files import make_folder, opened_without_waiting
from aliquot.local.shared_folders import try_lock

_LOADER_SEPARATORS = frozenset(" :;$\t\n")
_LOCKED = "locked"  # Marks a folder that its command keeps locked, as the first release did not.


def scratch_folder(cleanup: ExitStack) -> str:
    """A descendant that changes user can reach it, but nobody can find it by listing."""
    parent = os.path.abspath(tempfile.gettempdir())
    if _LOADER_SEPARATORS.intersection(parent):
        parent = "/tmp"
    _remove_abandoned(parent)
    outer = tempfile.mkdtemp(prefix="aliquot-", dir=parent)
    held = cleanup.enter_context(opened_without_waiting(outer, os.O_DIRECTORY))
    cleanup.callback(shutil.rmtree, outer, ignore_errors=True)
    with suppress(OSError):  # Some file systems have no locks.
        if try_lock(held):
            os.mkdir(os.path.join(outer, _LOCKED))
    make_folder(folder := os.path.join(outer, os.urandom(8).hex()))
    os.chmod(outer, 0o711)
    return folder


def _remove_abandoned(parent: str) -> None:
    """What this user's killed commands have left, once their descendants have ended too."""
    for outer in map(os.path.dirname, glob.glob(f"{glob.escape(parent)}/aliquot-*/{_LOCKED}")):
        with suppress(OSError), opened_without_waiting(outer, os.O_DIRECTORY) as descriptor:
            is_own = os.fstat(descriptor).st_uid == os.geteuid()
            if is_own and try_lock(descriptor) and not _is_in_an_environment(outer):
                shutil.rmtree(outer)


def _is_in_an_environment(folder: str) -> bool:
    name = os.fsencode(f"/{os.path.basename(folder)}/")
    return any(found for _, found in proc.scan(lambda pid: name in proc.read(pid, "environ")))


def prepended(environment: dict[str, str], variable: str, path: str) -> dict[str, str]:
    return environment | {variable: ":".join(filter(None, (path, environment.get(variable))))}
