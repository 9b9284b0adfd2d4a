"""A card's board: the folder in which each slice with a compute share has its notice."""

import os

from aliquot.model import turns

# In a slice's folder, for the GPU with each number in its Grant. The limiter knows these too.
TIME_FILE = "time"
BOARD = "board{}"
NOTICE = "notice{}"


def new_notice() -> bytes:
    return turns.empty_notice(int.from_bytes(os.urandom(8)))
