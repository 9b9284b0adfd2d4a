"""What a pod shows of how long it will go on."""

from typing import NamedTuple


class Lifetime(NamedTuple):
    placed_at: float | None = None  # seconds since 1970
    most_seconds: int | None = None  # its `activeDeadlineSeconds`
    is_service: bool = False  # It is restarted whenever it ends, so somebody has to delete it.
