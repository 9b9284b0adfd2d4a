"""A card's board: the folder in which each slice with a compute share has its notice."""

import os

from aliquot.enforce.files import write_atomically
from aliquot.enforce.slice_folder import Folder
from aliquot.model import turns

# In a slice's folder, for the GPU with each number in its Grant. The limiter knows these too.
TIME_FILE = "time"
BOARD = "board{}"
NOTICE = "notice{}"


def write_time_file(folder: Folder) -> None:
    _write_unless_sound(os.path.join(folder, TIME_FILE), turns.empty_time_file(), 0o666)


def post_notice(path: Folder, mode: int) -> None:
    _write_unless_sound(path, turns.empty_notice(int.from_bytes(os.urandom(8))), mode)


def _write_unless_sound(path: Folder, empty: bytes, mode: int) -> None:
    """Processes may have a sound one mapped."""
    try:
        with open(path, "rb") as file:
            found = file.read(len(empty))
    except FileNotFoundError:
        found = b""
    if len(found) < len(empty) or found[:12] != empty[:12]:
        write_atomically(path, empty, mode, sync=False)
