"""What a person may choose about a probe's pod."""

from typing import NamedTuple

DEFAULT_IMAGE = "python:3.12-slim"
START_SECONDS = 300


class PodSettings(NamedTuple):
    namespace: str | None = None  # None is the context's
    image: str = DEFAULT_IMAGE
    runtime_class: str | None = None
    start_seconds: float = START_SECONDS
