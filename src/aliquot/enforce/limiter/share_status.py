"""Each slice that takes turns tells its neighbours of its work, in a card's status folder."""

import os

from aliquot.model import turns

# In a slice's folder, for the GPU with each number in its Grant. The limiter knows these too.
TIME_FILE = "time"
STATUS_FOLDER = "board{}"
STATUS_FILE = "notice{}"


def new_status() -> bytes:
    return turns.empty_status(int.from_bytes(os.urandom(8)))
