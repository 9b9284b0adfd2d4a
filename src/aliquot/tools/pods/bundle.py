"""Packs aliquot for an image that has only Python, so that a check needs no image of ours."""

import importlib.util
import io
import zipfile

from aliquot.enforce.limiter.libraries import LIMITER, library_path
from aliquot.host.worker import PACKAGE

_PARTS = ("cli", "enforce", "gpu", "host", "local", "model", "probes", "tools/render")
_SOURCES = ("*.py", "tools/*.py", *(f"{p}/**/*.{kind}" for p in _PARTS for kind in ("py", "ptx")))

# The loader cannot read a library inside a zip. Any Python 3 must be able to parse this.
_MAIN = """\
import runpy, sys, tempfile, zipfile
if sys.version_info < (3, 11):
    sys.exit("its Python is %d.%d; name an image with 3.11 or later" % sys.version_info[:2])
with tempfile.TemporaryDirectory() as folder:
    zipfile.ZipFile(sys.path[0]).extractall(folder)
    sys.path[0] = folder
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def bundle(with_limiter: bool = True) -> bytes:
    """For `python3 BUNDLE MODULE ARGUMENT...`. Of other packages it has only NVML's bindings."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr("__main__.py", _MAIN)
        for path in sorted(path for pattern in _SOURCES for path in PACKAGE.glob(pattern)):
            archive.write(path, path.relative_to(PACKAGE.parent))
        bindings = importlib.util.find_spec("pynvml")
        assert bindings and bindings.origin
        archive.write(bindings.origin, "pynvml.py")
        if with_limiter:
            archive.write(library_path(LIMITER), f"aliquot/_native/{LIMITER}")
    return buffer.getvalue()
