"""What the Dockerfile builds, less NVIDIA's two programs, and the stock scheduler's image.

All that does not change with our source is unpacked once into a containerd store, which each node
gets as hard links. A cluster then only builds and loads the package itself.
"""

import compileall
import hashlib
import json
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import aliquot
from tests.cluster.sandbox.images import PYTHON, busybox_files, python_files
from tests.cluster.sandbox.oci import layer_of, libraries_of, write_image
from tests.support import downloads
from tests.support.commands import ROOT, eventually
from tests.support.once import filled_once

REPOSITORY = "localhost/aliquot"
_PACKAGE = Path(aliquot.__file__).parent
_PATH = "PATH=/usr/local/bin:/opt/bin:/usr/bin:/bin"
_LOADER = "/lib64/ld-linux-x86-64.so.2"
_LAUNCHER = f"#!{PYTHON}\nfrom aliquot.cli.main import main\nmain()\n"


class ProductImages:
    def __init__(self, plane):
        self._plane = plane
        asking = [PYTHON, "-Ic", "import site; print(site.getsitepackages()[0])"]
        self._site = Path(subprocess.check_output(asking, text=True).strip())
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        self._needs = dict(sorted(_installed_for(project["dependencies"]).items()))
        versions = [f"{name}={found.version}" for name, found in self._needs.items()]
        recipes = map(Path.read_text, map(Path(__file__).with_name, ("oci.py", "images.py")))
        parts = [sys.version, PYTHON, downloads.kubernetes(), *versions, *recipes]
        key = hashlib.sha256(f"{parts}{Path(__file__).read_text()}".encode()).hexdigest()[:12]
        self._store = downloads.CACHE / f"images-{key}"
        filled_once(self._store, self._fill_store)
        self.base_layers = json.loads((self._store / "layers.json").read_text())

    def seed(self, root):
        """Only containerd's databases change in place, so only they are copied."""
        source = self._store / "root"
        if subprocess.run(["cp", "-al", source, root], capture_output=True).returncode:
            shutil.rmtree(root, ignore_errors=True)
            subprocess.run(["cp", "-a", source, root], check=True)
        for database in source.glob("*/*.db"):
            copy = root / database.relative_to(source)
            copy.unlink()
            shutil.copy(database, copy)

    def build(self, tag=aliquot.__version__, changed=None, folder=None):
        """`changed` has other contents for some of the package's files."""
        compileall.compile_dir(_PACKAGE, quiet=1)
        found = {path.relative_to(_PACKAGE): path for path in _PACKAGE.rglob("*") if path.is_file()}
        package = found | {Path(name): content for name, content in (changed or {}).items()}
        files = {self._site / "aliquot" / name: content for name, content in package.items()}
        layer = layer_of(files | {"usr/local/bin/aliquot": _LAUNCHER.encode()})
        archive = (folder or self._plane.folder) / f"aliquot-{tag}.tar"
        write_image(archive, f"{REPOSITORY}:{tag}", layer, _dockerfile_settings(), self.base_layers)
        return archive

    def build_python(self, name):
        archive = self._plane.folder / "python.tar"
        write_image(
            archive,
            name,
            layer_of({"opt/empty": b""}),
            {"Env": ["PATH=/opt/bin"]},
            self.base_layers[:1],
        )
        return archive

    def _fill_store(self):
        python, base, scheduler = (
            self._store / f"{n}.tar" for n in ("python", "base", "scheduler")
        )
        layers = write_image(python, f"{REPOSITORY}:python", layer_of(python_files()), {})
        layers = write_image(base, f"{REPOSITORY}:base", layer_of(self._base_files()), {}, layers)
        program = downloads.kubernetes() / "bin/kube-scheduler"
        version = subprocess.check_output([program, "--version"], text=True).split()[1]
        # Under its real name, which the chart must work out from the cluster's version.
        name = f"registry.k8s.io/kube-scheduler:{version}"
        files = {"bin/kube-scheduler": program, _LOADER: Path(_LOADER)}
        write_image(scheduler, name, layer_of(files), {"Env": [_PATH]})
        self._unpack(python, base, scheduler)
        (self._store / "layers.json").write_text(json.dumps(layers))

    def _base_files(self):
        packages = {
            self._site / file: path
            for found in self._needs.values()
            for file in found.files
            if ".." not in file.parts and (path := Path(found.locate_file(file))).exists()
        }
        extensions = [path for path in packages.values() if path.suffix == ".so"]
        bundled = tuple({str(found.locate_file("")) for found in self._needs.values()})
        system = {n: p for n, p in libraries_of(*extensions).items() if not n.startswith(bundled)}
        return busybox_files() | system | packages

    def _unpack(self, *archives):
        place, socket = self._plane.place, "/run/unpacking/socket"
        config = self._store / "containerd.toml"
        off = ("io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt")
        config.write_text(f"version = 2\ndisabled_plugins = {json.dumps(off)}\n")
        place.run("mount", "-t", "tmpfs", "tmpfs", "/run")
        runtime = place.start(
            *("unpacking", "containerd", f"--config={config}", f"--root={self._store}/root"),
            *("--state=/run/unpacking", f"--address={socket}"),
        )
        eventually(lambda: place.run("ctr", "-a", socket, "version"))
        for archive in archives:
            place.run("ctr", "-a", socket, "-n", "k8s.io", "images", "import", archive)
            archive.unlink()
        runtime.stop(signal.SIGTERM)
        place.run("umount", "--lazy", "/run")


def _installed_for(requirements, extras=()):
    """All that `pip install` brings for them, so that an undeclared import fails here too."""
    found = {}
    for needed in map(Requirement, requirements):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            found[needed.name] = metadata.distribution(needed.name)
            found |= _installed_for(found[needed.name].requires or (), needed.extras)
    return found


def _dockerfile_settings():
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    said = re.findall(r"(?m)^(ENV|USER|ENTRYPOINT) (.*)$", last_stage)
    return {
        "Env": [_PATH, *(value for word, value in said if word == "ENV")],
        "User": dict(said)["USER"],
        "Entrypoint": json.loads(dict(said)["ENTRYPOINT"]),
    }
