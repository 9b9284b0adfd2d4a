"""What the kernel says of a server that is being measured."""

import re
import time
from pathlib import Path


def peak_mib(pid: int) -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def cpu_seconds(pid: int) -> float:
    """From the clock that `clock_getcpuclockid` names, since /proc counts only in ticks."""
    return time.clock_gettime(~pid << 3 | 2)
