"""Fat binaries, as NVIDIA's own tools make them."""

import subprocess

from tests.support import downloads

PLAIN = ["--compress=false"]
LZ4 = ["--compress-all", "--compress-mode=speed"]
ZSTD = ["--compress-all", "--compress-mode=size"]


def cubin(ptx, capability):
    output = f"{ptx}.{capability}.cubin"
    subprocess.run([downloads.ptxas(), f"-arch=sm_{capability}", ptx, "-o", output], check=True)
    return output


def fatbin(output, compression, *entries):
    """An entry is a compute capability, and the path of PTX or of a cubin."""
    images = [
        f"--image3=kind={'elf' if str(path).endswith('.cubin') else 'ptx'},sm={sm},file={path}"
        for sm, path in entries
    ]
    tool = downloads.ptxas().with_name("fatbinary")
    subprocess.run([tool, f"--create={output}", "--64", *compression, *images], check=True)
    return output
