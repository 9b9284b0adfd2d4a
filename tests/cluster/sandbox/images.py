"""Builds the tenants' image without a registry: busybox, this machine's glibc, and the probe."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from aliquot.enforce.libraries import LIMITER, SIMULATOR, library_path
from native import build
from tests.support import downloads
from tests.support.builders import IMAGE
from tests.support.probe import compile_probe

UNTIL_STOPPED = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]


def build_tenant_image(folder):
    busybox = downloads.container_tools() / "bin/busybox"
    probe = compile_probe(folder / "probe", build.portable_compiler())
    needed = subprocess.check_output(["ldd", downloads.nvidia_smi(), probe], text=True)
    files = {path[1:]: Path(path).read_bytes() for path in re.findall(r"(/\S+) \(0x", needed)}
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    files |= {f"bin/{applet}": "busybox" for applet in applets}
    files |= {"bin/busybox": busybox.read_bytes(), "bin/probe": probe.read_bytes()}
    files |= _other_c_libraries(folder)
    files |= {"etc/passwd": b"root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n"}
    files |= {"etc/group": b"root:x:0:\nuser:x:1000:\n"}
    files["kernel.ptx"] = b".global .b8 table[500000000]; .entry spin() {}"
    # As in NVIDIA's own images.
    variables = ["PATH=/usr/bin:/bin", "NVIDIA_VISIBLE_DEVICES=all"]
    archive = folder / "tenant.tar"
    archive.write_bytes(_oci_archive(_tar(files), {"Cmd": UNTIL_STOPPED, "Env": variables}))
    return archive


def build_python_image(folder, name):
    """This interpreter with its standard library, and no other package."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    unwanted = {"site-packages", "test", "idlelib", "lib2to3", "tkinter", "ensurepip"}
    tops = [top for top in library.iterdir() if top.name not in unwanted]
    sources = [path for top in tops for path in (top, *top.rglob("*.py")) if path.suffix == ".py"]
    extensions = list(library.glob("lib-dynload/*.so"))
    mounted = map(library_path, (LIMITER, *SIMULATOR))
    needed = subprocess.check_output(["ldd", python, *extensions, *mounted], text=True)
    paths = {python, *sources, *extensions, *map(Path, re.findall(r"(/\S+) \(0x", needed))}
    files = {os.path.normpath(path)[1:]: path.read_bytes() for path in paths}
    files |= {"opt/bin/python3": str(python)}
    archive = folder / "python.tar"
    archive.write_bytes(_oci_archive(_tar(files), {"Env": ["PATH=/opt/bin"]}, name))
    return archive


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


def _oci_archive(layer, settings, name=IMAGE):
    blobs = {}

    def stored(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = data
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}

    layers = [stored("layer.v1.tar", layer)]
    rootfs = {"type": "layers", "diff_ids": [layers[0]["digest"]]}
    config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    manifest = {"schemaVersion": 2, "config": stored("config.v1+json", config), "layers": layers}
    named = stored("manifest.v1+json", manifest) | {
        "annotations": {"io.containerd.image.name": name}
    }
    index = json.dumps({"schemaVersion": 2, "manifests": [named]}).encode()
    return _tar(blobs | {"index.json": index, "oci-layout": b'{"imageLayoutVersion":"1.0.0"}'})


def _tar(entries):
    """Bytes are a file, and text is a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
