"""Images under the names that the examples use, each with `sh`, `python3` and `nvidia-smi`."""

import re

from tests.cluster.sandbox.images import UNTIL_STOPPED
from tests.cluster.sandbox.oci import layer_of, libraries_of, write_image
from tests.support import downloads
from tests.support.commands import EXAMPLES


def example_images():
    texts = (path.read_text() for path in EXAMPLES.glob("*.yaml"))
    return sorted({name for text in texts for name in re.findall(r"\bimage: (\S+)", text)})


def build_stand_ins(folder, base):
    """`base` has the layers with busybox and Python, which every node holds."""
    smi = downloads.nvidia_smi()
    files = libraries_of(smi) | {"usr/bin/nvidia-smi": smi, "usr/bin/env": "/bin/busybox"}
    layer = layer_of(files | {"etc/passwd": b"root:x:0:0::/:/bin/sh\n", "tmp": None})
    settings = {"Cmd": UNTIL_STOPPED, "Env": ["PATH=/opt/bin:/usr/bin:/bin"]}
    for number, name in enumerate(example_images()):
        archive = folder / f"stand-in-{number}.tar"
        in_full = name if "/" in name else f"docker.io/library/{name}"  # as the runtime looks it up
        write_image(archive, in_full, layer, settings, base)
        yield archive
