"""The variables that tell CUDA which cards to show, and where MPS is."""

import os
from collections.abc import Iterable, Mapping

CARDS_VARIABLE = "CUDA_VISIBLE_DEVICES"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
USUAL_PIPES = "/tmp/nvidia-mps"


def showing_only(uuids: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    return {**environment, CARDS_VARIABLE: ",".join(uuids)}


def named_gpu(flag: str | None) -> tuple[str, str | None]:
    """What names the card to use, and the name that it gives."""
    if flag is None and CARDS_VARIABLE in os.environ:
        return CARDS_VARIABLE, os.environ[CARDS_VARIABLE].split(",")[0]
    return "--gpu", flag


def has_mps_daemon() -> bool:
    return os.path.exists(f"{os.environ.get(PIPE_VARIABLE) or USUAL_PIPES}/control")
