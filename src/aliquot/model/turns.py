"""The files of a compute share, for the limiter (`native/limiter/compute/time_format.h`)."""

import struct

from aliquot.model.grant import MAX_GPUS

TIME_MAGIC = b"ALQTIMES"
STATUS_MAGIC = b"ALQNOTIC"
VERSION = 1

ACCOUNT_SIZE = 256
TIME_HEADER = struct.Struct("<8sI52x")
TIME_SIZE = TIME_HEADER.size + MAX_GPUS * ACCOUNT_SIZE
# The author; busy, waiting and served until; time out of turn; the end of its turn.
SHARE_STATUS = struct.Struct("<8sI4xQqqqqq")
GOES_FIRST_OFFSET = 12


def empty_time_file() -> bytes:
    return TIME_HEADER.pack(TIME_MAGIC, VERSION).ljust(TIME_SIZE, b"\0")


def empty_status(author: int) -> bytes:
    return SHARE_STATUS.pack(STATUS_MAGIC, VERSION, author, 0, 0, 0, 0, 0)
