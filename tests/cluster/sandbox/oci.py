"""Writes OCI images, with no engine and no registry."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path


def layer_of(entries):
    """Bytes are a program, text is a link, a path is a copy that keeps its time, and None is a
    folder that all may write."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items():
            member = tarfile.TarInfo(str(name).lstrip("/"))
            member.mode = 0o755
            if isinstance(content, Path):  # Python checks a source's time against its .pyc
                member.mtime, content = int(content.stat().st_mtime), content.read_bytes()
            if content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o1777
                archive.addfile(member)
            elif isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def libraries_of(*programs):
    needed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {path: Path(path) for path in re.findall(r"(/\S+) \(0x", needed)}


def write_image(archive, name, layer, settings, base=()):
    """`base` has layers that the runtime already holds. Returns the image's own, for that."""
    blobs = {}

    def stored(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = data
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}

    layers = [*base, stored("layer.v1.tar", layer)]
    rootfs = {"type": "layers", "diff_ids": [each["digest"] for each in layers]}
    config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    manifest = {"schemaVersion": 2, "config": stored("config.v1+json", config), "layers": layers}
    named = stored("manifest.v1+json", manifest) | {
        "annotations": {"io.containerd.image.name": name}
    }
    index = json.dumps({"schemaVersion": 2, "manifests": [named]}).encode()
    layout = {"index.json": index, "oci-layout": b'{"imageLayoutVersion":"1.0.0"}'}
    archive.write_bytes(layer_of(blobs | layout))
    return layers
