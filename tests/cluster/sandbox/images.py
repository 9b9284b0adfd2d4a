"""Builds the tenants' image without a registry: busybox, this machine's glibc, and the probe."""

import os
import subprocess
import sys
import sysconfig
from importlib.util import cache_from_source
from pathlib import Path

from aliquot.enforce.limiter.libraries import LIMITER, SIMULATOR, library_path
from native import build
from tests.cluster.sandbox.oci import layer_of, libraries_of, write_image
from tests.support import downloads
from tests.support.builders import IMAGE
from tests.support.probe import compile_probe

PYTHON = Path(sys.executable).resolve()
UNTIL_STOPPED = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]


def build_tenant_image(folder):
    probe = compile_probe(folder / "probe", build.portable_compiler())
    files = libraries_of(downloads.nvidia_smi(), probe) | busybox_files() | {"bin/probe": probe}
    files |= _other_c_libraries(folder)
    files |= {"etc/passwd": b"root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n"}
    files |= {"etc/group": b"root:x:0:\nuser:x:1000:\n"}
    files["kernel.ptx"] = b".global .b8 table[500000000]; .entry spin() {}"
    # As in NVIDIA's own images.
    variables = ["PATH=/usr/bin:/bin", "NVIDIA_VISIBLE_DEVICES=all"]
    archive = folder / "tenant.tar"
    write_image(archive, IMAGE, layer_of(files), {"Cmd": UNTIL_STOPPED, "Env": variables})
    return archive


def busybox_files():
    busybox = downloads.container_tools() / "bin/busybox"
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    return {f"bin/{applet}": "busybox" for applet in applets} | {"bin/busybox": busybox}


def python_files():
    """This interpreter with its standard library, and no other package."""
    library = Path(sysconfig.get_path("stdlib"))
    unwanted = {"site-packages", "test", "idlelib", "lib2to3", "tkinter", "ensurepip"}
    tops = [top for top in library.iterdir() if top.name not in unwanted]
    sources = [path for top in tops for path in (top, *top.rglob("*.py")) if path.suffix == ".py"]
    compiled = filter(Path.exists, (Path(cache_from_source(path)) for path in sources))
    extensions = list(library.glob("lib-dynload/*.so"))
    mounted = map(library_path, (LIMITER, *SIMULATOR))
    needed = libraries_of(PYTHON, *extensions, *mounted).values()
    paths = {PYTHON, *sources, *compiled, *extensions, *needed}
    return {os.path.normpath(path): path for path in paths} | {"opt/bin/python3": str(PYTHON)}


def _other_c_libraries(folder):
    """glibc 2.17 under /old, also with a loader that preloads nothing, and a program on musl."""
    names = ("ld-2.17.so", "libc.so.6", "libdl.so.2", "libpthread.so.0")
    files = {f"old/{name}": (downloads.old_glibc() / name).read_bytes() for name in names}
    (folder / "hello.c").write_text(
        '#include <stdio.h>\nint main(void) { return puts("musl") < 0; }\n'
    )
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-musl", "-dynamic"]
    build.compile_c(compiler, folder / "hello", [str(folder / "hello.c")])
    musl = (downloads.musl() / "lib/ld-musl-x86_64.so.1").read_bytes()
    files["old/no-preload"] = files["old/ld-2.17.so"].replace(b"ld.so.preload", b"ld.so.nothing")
    return files | {"bin/hello": (folder / "hello").read_bytes(), "lib/ld-musl-x86_64.so.1": musl}
