"""Every test here runs on the build that ships, and again under AddressSanitizer and UBSan."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from aliquot.enforce.limiter.libraries import LIMITER, library_path
from aliquot.local.preload import prepare_slice
from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.model.grant import GrantedGpu
from native import build
from tests.support.once import filled_once
from tests.support.probe import Probe, compile_probe


def pytest_itemcollected(item):
    if hasattr(item, "callspec") and item.callspec.params.get("native") == "sanitized":
        item.add_marker("slow")  # Building it alone takes half a minute.


class Build(NamedTuple):
    libraries: Path
    linked_probe: Path
    probe: Path
    runtime: str  # a sanitizer's, which must be loaded first


@pytest.fixture(scope="session", params=["shipped", "sanitized"])
def native(request, tmp_path_factory):
    """pytest sets this up again whenever the parameter changes, so the programs are kept."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if hasattr(request.config, "workerinput") else own) / request.param
    libraries, compiler, runtime = Path(library_path(LIMITER)).parent, build.portable_compiler(), ""
    if request.param == "sanitized":
        libraries, compiler, runtime = folder, ["gcc", *build.SANITIZER_FLAGS], _asan_runtime()
    native = Build(libraries, folder / "linked-probe", folder / "probe", runtime)

    def compile_all():
        if libraries == folder:
            build.build(libraries, compiler)
        compile_probe(native.linked_probe, compiler, link_against=libraries)
        compile_probe(native.probe, compiler)

    filled_once(folder, compile_all)
    return native


def _asan_runtime():
    ask = ["gcc", "-print-file-name=libasan.so"]
    runtime = subprocess.check_output(ask, text=True).strip() if shutil.which("gcc") else ""
    if not Path(runtime).is_absolute():
        pytest.skip("the sanitizer builds, which need gcc and libasan")
    return runtime


class Machine:
    def __init__(self, native, folder, *cards):
        self.native = native
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.uuids = create_driver_root(
            self.folder, [c if isinstance(c, tuple) else parse_card(c) for c in cards], "test"
        )
        self.environment = using_driver(self.folder, {})
        self.probes = []

    def slice(self, *mib_by_gpu):
        """The environment for a slice of the first cards."""
        grant = tuple(map(GrantedGpu, self.uuids, mib_by_gpu))
        return prepare_slice(tempfile.mkdtemp(dir=self.folder), grant, self.environment)

    def probe(self, environment=None, route="dlsym", wrapper=()):
        environment = dict(environment or self.environment)
        environment["LD_PRELOAD"] = f"{self.native.runtime} {environment.get('LD_PRELOAD', '')}"
        program = self.native.linked_probe if route == "link" else self.native.probe
        self.probes.append(Probe([*wrapper, program], environment, route))
        return self.probes[-1]


@pytest.fixture
def machine_with(native, tmp_path, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NATIVE_DIR", str(native.libraries))
    machines = []

    def create(*cards):
        machines.append(Machine(native, tmp_path, *cards))
        return machines[-1]

    yield create
    for probe in (probe for machine in machines for probe in machine.probes):
        if not probe.process.stdin.closed:
            assert probe.finish() == ""


@pytest.fixture
def machine(machine_with):
    return machine_with("NVIDIA A30:24258")
