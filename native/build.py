"""Compiles the limiter, its hook, the gate and the simulator.

    python native/build.py [--cc COMPILER] [--sanitize] OUTPUT_FOLDER

The default compiler is zig's, because it can link against glibc 2.17 on any machine, and the
limiter is loaded into arbitrary images. `--cc` is for sanitizers and for machines without zig.
"""

import argparse
import platform
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NATIVE = Path(__file__).resolve().parent
OLDEST_GLIBC = "2.17"

COMPILE_FLAGS = [
    *("-std=gnu11", "-O2", "-D_GNU_SOURCE"),
    *(f"-I{NATIVE / folder}" for folder in ("common", "fatbin", "limiter")),
    *("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"),
]
LIBRARY_FLAGS = [
    *("-shared", "-fPIC", "-fvisibility=hidden"),
    *("-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,lazy", "-Wl,-z,nodelete", "-Wl,-z,noexecstack"),
]
SYSTEM_LIBRARIES = ["-Wl,--as-needed", "-lc", "-ldl", "-lpthread"]
SANITIZER_FLAGS = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

LIMITER_PARTS = ("core", "compute", "memory", "hooks")
# For each library, its source folders and files. The first has its export list.
LIBRARIES = {
    "libaliquot.so": [
        "limiter",
        *(f"limiter/{part}" for part in LIMITER_PARTS),
        "common",
        "fatbin",
    ],
    "libcuda.so.1": ["simulator", "simulator/cuda", "common", "fatbin"],
    "libnvidia-ml.so.1": ["simulator", "simulator/nvml", "common"],
}
GATE = "libaliquot-gate.so"
LIBRARIES[GATE] = ["gate", "limiter/core/loader.c", "common/slots.c"]
HOOK = "aliquot-preload-hook"


def portable_compiler(machine: str = platform.machine()) -> list[str]:
    target = f"{machine}-linux-gnu.{OLDEST_GLIBC}"
    return [sys.executable, "-m", "ziglang", "cc", "-target", target, "-s", "-flto"]


def compile_c(compiler: list[str], output: Path, arguments: list[str]) -> None:
    """Replaces `output` in one step, because running programs may have it mapped."""
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_name(f".partial-{output.name}")
    command = [*compiler, *COMPILE_FLAGS, "-o", str(partial), *arguments, *SYSTEM_LIBRARIES]
    subprocess.run(command, check=True)
    partial.replace(output)


def build_library(compiler: list[str], output: Path) -> None:
    folders = [NATIVE / folder for folder in LIBRARIES[output.name]]
    found = ([each] if each.is_file() else sorted(each.glob("*.c")) for each in folders)
    sources = [str(source) for each in found for source in each]
    linking = [f"-Wl,-soname,{output.name}", f"-Wl,--version-script={folders[0] / 'exports.map'}"]
    compile_c(compiler, output, [*LIBRARY_FLAGS, f"-I{folders[0]}", *linking, *sources])


def build_hook(compiler: list[str], output: Path) -> None:
    compile_c(compiler, output, [str(NATIVE / "hook/preload_hook.c")])


def build(output: Path, compiler: list[str], machine: str = platform.machine()) -> None:
    names = [name for name in LIBRARIES if name != GATE or machine == "x86_64"]
    with ThreadPoolExecutor() as pool:
        hook = pool.submit(build_hook, compiler, output / HOOK)
        list(pool.map(lambda name: build_library(compiler, output / name), names))
        hook.result()


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile the limiter and the simulator.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--cc", type=shlex.split, default=portable_compiler())
    parser.add_argument("--sanitize", action="store_true", help="needs --cc")
    options = parser.parse_args()
    try:
        build(options.output, options.cc + (SANITIZER_FLAGS if options.sanitize else []))
    except subprocess.CalledProcessError:
        sys.exit("native/build.py: the compiler failed; its messages are above")


if __name__ == "__main__":
    main()
