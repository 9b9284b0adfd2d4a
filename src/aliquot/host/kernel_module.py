"""What NVIDIA's kernel module tells in /proc."""

import os
from pathlib import Path

FOLDER_VARIABLE = "ALIQUOT_DRIVER_PROC"
_MINORS = "driver/nvidia-caps/mig-minors"


def parameters_path() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or "/proc/driver/nvidia", "params")


def read_parameters() -> dict[str, str]:
    """Raises OSError where the file is hidden, as it is in some sandboxes."""
    lines = parameters_path().read_text(errors="replace").splitlines()
    pairs = (line.partition(":") for line in lines)
    return {name.strip(): value.strip().strip('"') for name, colon, value in pairs if colon}


def capability_numbers(driver_root: Path) -> tuple[int, dict[str, int]]:
    """The major of the nodes in /dev/nvidia-caps, and their minors by names such as
    `gpu0/gi1/access`. A driver root may have a /proc of its own."""
    own = driver_root / "proc"
    proc = own if (own / _MINORS).exists() else Path("/proc")
    lines = map(str.split, (proc / _MINORS).read_text().splitlines())
    minors = {words[0]: int(words[1]) for words in lines if len(words) == 2}
    for words in map(str.split, (proc / "devices").read_text().splitlines()):
        if words[1:] == ["nvidia-caps"]:
            return int(words[0]), minors
    raise FileNotFoundError(f"{proc}/devices does not list nvidia-caps")
