"""Real programs that the tests need, fetched by package name into a cache. Nothing is installed."""

import asyncio
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import rattler

from tests.support.once import filled_once, locked

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aliquot-tests"
CONSTRAINTS = Path(__file__).parents[2] / "constraints.txt"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
DEBIAN_RELEASES = ("bookworm", "trixie", "forky", "stable")


def kubernetes():
    return _cached(_from_conda_forge, "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")


def helm():
    return _cached(_from_conda_forge, "kubernetes-helm=4.2") / "bin/helm"


def shells():
    return _cached(_from_conda_forge, "zsh", "fish") / "bin"


def nftables():
    libraries = ("libnftables1", "libnftnl11", "libmnl0", "libjansson4", "libedit2", "libxtables12")
    names = ("nftables", *libraries, "libgmp10", "libbsd0")
    return _cached(_from_debian, *(f"{name}/bookworm" for name in names))


def old_glibc():
    return next(_cached(_from_conda_forge, "sysroot_linux-64=2.17").glob("*/sysroot/lib64"))


def container_tools():
    # Bookworm's own containerd ignores CDI devices.
    others = ("runc", "containernetworking-plugins", "busybox-static")
    return _cached(_from_debian, "containerd/trixie", *(f"{name}/bookworm" for name in others))


def nvidia_smi():
    return _cached(_from_debian, "nvidia-smi/bookworm") / "usr/lib/nvidia/current/nvidia-smi"


def mps_control():
    return _cached(_from_debian, "nvidia-cuda-mps/bookworm")


def ptxas():
    return _cached(_from_conda_forge, "cuda-nvcc-tools=12.9") / "bin/ptxas"


def compressors():
    return _cached(_from_conda_forge, "zstd", "lz4-c") / "bin"


def prometheus():
    return _cached(_from_debian, "prometheus/bookworm") / "usr/bin"


def musl():
    return _cached(_from_debian, "musl/bookworm")


def real_libcuda(driver):
    if driver == 595:
        return _cached(_from_conda_forge, "cuda-compat-impl 595.*") / "cuda-compat"
    return next(_cached(_from_debian, "libcuda1/bookworm").glob("usr/lib/*/nvidia/current"))


def python_with_numba_cuda():
    """Apart from ours, because numba-cuda slows the start of any Python that has it."""
    names = ("numba-cuda", "cuda-core", "nvidia-nvvm", "nvidia-cuda-nvrtc", "nvidia-nvjitlink")
    pins = [line for line in CONSTRAINTS.read_text().split() if line.partition("==")[0] in names]
    return _cached(_from_pypi, *pins) / "bin/python"


def actionlint():
    return _cached(_from_conda_forge, "actionlint=1.7", "shellcheck") / "bin"


def buildah():
    libraries = ("libgpgme11", "libassuan0", "libsubid4", "libdevmapper1.02.1", "libseccomp2")
    return _cached(_from_debian, *(f"{name}/bookworm" for name in ("buildah", *libraries)))


def chromium():
    """With a font, and those of its libraries that this machine lacks."""
    names = ("chromium-headless-shell", "chromium-common", "fonts-inter-variable")
    return _cached(_from_debian_with_needs, *names)


def oauth2_proxy():
    return _cached(_from_conda_forge, "oauth2-proxy=7") / "bin/oauth2-proxy"


def debians_python():
    """With pip, and the C libraries that Python's own slim image has."""
    python = "python3-minimal python3.11-minimal libpython3.11-minimal libpython3.11-stdlib"
    libraries = "libc6 libgcc-s1 libstdc++6 zlib1g libbz2-1.0 liblzma5 libexpat1 libffi8 libssl3"
    names = f"{python} python3-pip python3-distutils {libraries} libsqlite3-0 libuuid1".split()
    return _cached(_from_debian, *(f"{name}/bookworm" for name in names))


def wheels_for_the_image():
    """Those that building and installing the package takes."""
    project = tomllib.loads(CONSTRAINTS.with_name("pyproject.toml").read_text())
    needs = (*project["build-system"]["requires"], *project["project"]["dependencies"])
    return _cached(_wheels_from_pypi, *needs, version=CONSTRAINTS.read_text())


def _cached(fetch, *packages, version=""):
    if os.environ.get("ALIQUOT_TESTS_DOWNLOAD") == "no":
        pytest.skip("tests that need a downloaded program, which `make test` runs")
    folder, problem = _fetch_once(fetch, packages, version)
    if problem:
        pytest.skip(f"tests that need {', '.join(packages)}: {problem}")
    return folder


@functools.cache
def _fetch_once(fetch, packages, version):
    if platform.machine() != "x86_64":
        return None, "these packages are fetched for x86-64 only"
    folder = CACHE / hashlib.sha256((" ".join(packages) + version).encode()).hexdigest()[:12]
    try:
        return filled_once(folder, lambda: fetch(folder, packages)), None
    except Exception as error:
        said = getattr(error, "stderr", None) or str(error)
        return None, f"they could not be fetched ({' '.join(said.split())[:200]})"


def _from_conda_forge(folder, packages):
    async def install():
        platform_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=platform_packages)
        await rattler.install(records, folder, cache_dir=CACHE / "conda", show_progress=False)

    with locked(CACHE / "conda"):
        asyncio.run(install())


def _from_pypi(folder, packages):
    _output(sys.executable, "-m", "venv", folder)
    _output(folder / "bin/pip", "install", "--no-compile", "--constraint", CONSTRAINTS, *packages)


def _wheels_from_pypi(folder, packages):
    flags = ("--only-binary=:all:", "--python-version=3.11", f"--constraint={CONSTRAINTS}")
    _output(sys.executable, "-m", "pip", "download", f"--dest={folder}", *flags, *packages)


def _from_debian_with_needs(folder, packages):
    release = f"--target-release={platform.freedesktop_os_release()['VERSION_CODENAME']}"
    plan = _apt_get("install", "--simulate", "--no-install-recommends", release, *packages)
    lacking = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    _from_debian(folder, [release, *{*packages, *lacking}])


def _from_debian(folder, packages):
    _apt_get("download", *packages, cwd=folder)
    for package in folder.glob("*.deb"):
        _output("dpkg", "--extract", package, folder)
        package.unlink()


def _apt_get(*arguments, cwd=None):
    """Uses the machine's own mirror through a private list, which leaves its apt set-up alone."""
    apt = CACHE / "apt"
    for part in ("lists/partial", "cache", "none"):
        (apt / part).mkdir(parents=True, exist_ok=True)
    source = f"deb [signed-by={KEYRING}] {_debian_mirror()}"
    sources = f"{source} bookworm main non-free\n{source} trixie main\n"
    settings = {
        "APT::Sandbox::User": "root",
        "Dir::Etc::SourceList": apt / "sources.list",
        "Dir::Etc::SourceParts": apt / "none",
        "Dir::State::Lists": apt / "lists",
        "Dir::Cache": apt / "cache",
        # Container images turn these off, and every call then parses both lists.
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "Dir::Cache::srcpkgcache": "srcpkgcache.bin",
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    with locked(apt):
        (apt / "sources.list").write_text(sources)
        _update_lists_once(*options)
        return _output("apt-get", *options, *arguments, cwd=cwd)


@functools.cache
def _update_lists_once(*options):
    _output("apt-get", *options, "update")


def _debian_mirror():
    if shutil.which("apt-get") and KEYRING.exists():
        query = ("indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
        for release, mirror in map(str.split, _output("apt-get", *query).splitlines()):
            if release in DEBIAN_RELEASES and mirror.rstrip("/").endswith("/debian"):
                return mirror
    raise RuntimeError("this machine has no Debian mirror")


def _output(*command, cwd=None):
    return subprocess.run(command, check=True, capture_output=True, text=True, cwd=cwd).stdout


if __name__ == "__main__":
    for needed_first in (kubernetes, container_tools, helm, nvidia_smi, nftables, old_glibc, musl):
        needed_first()
    chromium()
