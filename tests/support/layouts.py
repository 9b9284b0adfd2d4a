"""The simulated driver, laid out as each platform has NVIDIA's.

NVIDIA_TOOLKIT may name a folder with the real `nvidia-ctk` and `nvidia-cdi-hook`.
"""

import os
import shutil
import stat
from pathlib import Path
from typing import NamedTuple

from tests.support import toolkit_stand_in
from tests.support.toolkit_stand_in import SIMULATOR, TRIPLET, caps_of, devices_in

VERSION = "580.95.05"
CONTROL_NODES = ("nvidiactl", "nvidia-uvm")


class Layout(NamedTuple):
    root: str
    libraries: str
    programs: str
    device_root: str = ""


LAYOUTS = {
    "operator": Layout("run/nvidia/driver", f"usr/lib/{TRIPLET}", "usr/bin", "run/nvidia/driver"),
    "gke": Layout("home/kubernetes/bin/nvidia", "lib64", "bin"),
    "amazon": Layout("", "usr/lib64", "usr/bin"),
    "debian": Layout("", f"usr/lib/{TRIPLET}/nvidia/current", "usr/lib/nvidia/current"),
}


def toolkit_programs(python):
    """By name, the contents of each."""
    script = f"#!{python} -IS\n{Path(toolkit_stand_in.__file__).read_text()}".encode()
    if real := os.environ.get("NVIDIA_TOOLKIT"):
        ctk, hook = (Path(real, name).read_bytes() for name in ("nvidia-ctk", "nvidia-cdi-hook"))
        return {"nvidia-ctk": script, "nvidia-ctk.real": ctk, "nvidia-cdi-hook": hook}
    return {"nvidia-ctk": script, "nvidia-cdi-hook": b"#!/bin/sh\n"}


class Installation:
    """On the host at `host`, from what `aliquot sim --install` has left in `source`."""

    def __init__(self, name, host, source):
        self.layout, self.host, self._source = LAYOUTS[name], host, source
        self.root = host / self.layout.root
        self.libraries = self.root / self.layout.libraries
        self.dev = host / self.layout.device_root / "dev"

    def add_files(self):
        programs = self.root / self.layout.programs
        for folder in (self.libraries, programs, self.dev):
            folder.mkdir(parents=True, exist_ok=True)
        for program in (self._source / "usr/bin").iterdir():
            shutil.copy(program, programs)
        for name in ("libcuda", "libnvidia-ml"):
            copy = self.libraries / f"{name}.so.{VERSION}"
            shutil.copy(self._source / f"usr/lib64/{name}.so.1", copy)
            (self.libraries / f"{name}.so.1").symlink_to(copy.name)
        if self.layout == LAYOUTS["debian"]:
            for link in ("usr/bin/nvidia-smi", f"usr/lib/{TRIPLET}/libnvidia-ml.so.1"):
                (self.root / link).parent.mkdir(exist_ok=True)
                (self.root / link).symlink_to(f"/etc/alternatives/nvidia--{Path(link).name}")

    @property
    def needed_nodes(self):
        """The first card needs the first three."""
        names = dict.fromkeys(CONTROL_NODES)
        for _, number, minor, parent in devices_in(self._source / SIMULATOR):
            caps = (f"nvidia-caps/nvidia-cap{cap}" for cap in caps_of(number) if parent >= 0)
            names |= dict.fromkeys((f"nvidia{minor}", *caps))
        return list(names)

    def add_nodes(self, *names):
        """Each is /dev/null under another name. Only root can make a real node."""
        for path in (self.dev / name for name in names):
            path.parent.mkdir(exist_ok=True)
            if os.geteuid() == 0:
                os.mknod(path, stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
            else:
                path.symlink_to(os.devnull)
