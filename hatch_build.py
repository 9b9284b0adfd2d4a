"""Builds the native libraries into the package, for wheels and editable installs alike."""

import platform
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

OUTPUT = "src/aliquot/_native"


class NativeLibraries(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
            raise SystemExit("aliquot needs Linux on x86-64 or arm64; use a VM or a container")
        subprocess.run([sys.executable, "native/build.py", OUTPUT], cwd=self.root, check=True)
        build_data["artifacts"] += [f"/{OUTPUT}/lib*", f"/{OUTPUT}/aliquot-*"]
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_17_{platform.machine()}"
