"""`nvidia-ctk cdi generate` for the simulated driver. It imports nothing of the tests.

As the real one does, it passes over a file that it does not find, and fails only for a device with
no node at all. Where `nvidia-ctk.real` lies beside it, that makes the spec instead. Either way it
then adds the simulator's own files, which play the kernel's part.
"""

import argparse
import json
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

TRIPLET = f"{os.uname().machine}-linux-gnu"
LIBRARY_FOLDERS = ("usr/lib64", f"usr/lib/{TRIPLET}", f"usr/lib/{TRIPLET}/nvidia/current", "lib64")
NODES = {
    "nvml": ("nvidia-modeset", "nvidia-uvm-tools", "nvidia-uvm", "nvidiactl"),
    "gds": ("nvidia-fs*",),
    "gdrcopy": ("gdrdrv",),
    "mofed": ("infiniband/uverbs*", "infiniband/rdma_cm"),
}
SIMULATOR = "dev/aliquot-sim"


def caps_of(number):
    """The minors of the two capabilities of the instance with this number in the simulator."""
    return 10 * number, 10 * number + 1


def devices_in(folder):
    """Each card's and instance's UUID, number, minor and parent."""
    for file in sorted(folder.glob("gpu*")):
        digits, minor, _, _, parent = file.read_text().split()[:5]
        parts = (digits[a:b] for a, b in ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32)))
        uuid = "-".join(["MIG" if int(parent) >= 0 else "GPU", *parts])
        if int(parent) != -2:  # in MIG mode
            yield uuid, int(file.name[3:]), int(minor), int(parent)


def mount(source, target, access="ro"):
    return {"hostPath": str(source), "containerPath": str(target), "options": [access, "bind"]}


def nodes(root, patterns):
    found = (path for pattern in patterns for path in sorted(root.glob(f"dev/{pattern}")))
    return [
        {"path": f"/{path.relative_to(root)}", "hostPath": str(path)}
        | ({"major": os.major(path.stat().st_rdev)} if stat.S_ISCHR(path.stat().st_mode) else {})
        for path in found
    ]


def driver_mounts(root):
    """With no hooks to make links, each library goes straight to its soname."""
    for library in (p for f in LIBRARY_FOLDERS for p in sorted(root.glob(f"{f}/lib*.so.???.*"))):
        yield mount(library, f"/usr/lib/{TRIPLET}/{library.name.partition('.')[0]}.so.1")
    folders = [*os.environ["PATH"].split(":"), "/usr/bin", "/bin"]
    programs = (root / folder.lstrip("/") / "nvidia-smi" for folder in folders)
    for path in (
        next(filter(Path.exists, programs), None),
        root / "run/nvidia-persistenced/socket",
    ):
        if path and path.exists():
            yield mount(path, f"/{path.relative_to(root)}")


def imitate(options, simulator):
    found = nodes(options.dev_root, NODES[options.mode])
    devices, common = {"all": found}, {}
    if options.mode == "nvml":
        devices, common = (
            {},
            {"deviceNodes": found, "mounts": [*driver_mounts(options.driver_root)]},
        )
        for uuid, number, minor, parent in devices_in(simulator):
            caps = [f"nvidia-caps/nvidia-cap{cap}" for cap in caps_of(number) if parent >= 0]
            if uuid in (options.device_id or [uuid]):
                devices[uuid] = nodes(options.dev_root, [f"nvidia{minor}", *caps])
    if not all(devices.values()):
        sys.exit("failed to write spec: invalid CDI Spec: invalid device, empty device edits")
    listed = [{"name": k, "containerEdits": {"deviceNodes": v}} for k, v in devices.items()]
    return {"cdiVersion": "0.5.0", "devices": listed, "containerEdits": common}


def run_real(program, options, simulator):
    """It reads an instance's capabilities from /proc, so for MIG it gets a /proc of its own."""
    command = [program, *sys.argv[1:]]
    minors = [
        f"gpu{minor}/gi{number}/{part}access {cap}\n"
        for _, number, minor, parent in devices_in(simulator)
        for part, cap in zip(("", "ci0/"), caps_of(number), strict=True)
        if parent >= 0
    ]
    with tempfile.TemporaryDirectory() as folder:
        if minors:
            Path(folder, "nvidia-caps").mkdir()
            Path(folder, "nvidia-caps/mig-minors").write_text("".join(minors))
            script = f'mount --bind {folder} /proc/driver && exec "$@"'
            command = ["unshare", "-m", "sh", "-c", script, "sh", *command]
        if status := subprocess.run(command).returncode:
            sys.exit(status)
    return json.loads(options.output.read_text())


def add_simulator(spec, simulator):
    spec["containerEdits"]["mounts"] = spec["containerEdits"].get("mounts", []) + [
        mount(simulator / name, f"/{SIMULATOR}/{name}", "rw")
        for name in ("memory", "contents", "state")
    ]
    files = {uuid: (number, parent) for uuid, number, _, parent in devices_in(simulator)}
    for device in spec["devices"]:
        names = (f"gpu{number}" for number in files.get(device["name"], ()) if number >= 0)
        mounts = [mount(simulator / name, f"/{SIMULATOR}/{name}") for name in names]
        device["containerEdits"]["mounts"] = mounts


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--mode")
    parser.add_argument("--device-id", action="append")
    for flag in ("--driver-root", "--dev-root", "--output"):
        parser.add_argument(flag, type=Path)
    options, _ = parser.parse_known_args()
    above = (options.driver_root, *options.driver_root.parents)
    simulator = next(root / SIMULATOR for root in above if (root / SIMULATOR).exists())
    real = Path(f"{__file__}.real")
    spec = run_real(real, options, simulator) if real.exists() else imitate(options, simulator)
    if options.mode == "nvml":
        add_simulator(spec, simulator)
    options.output.write_text(json.dumps(spec))


if __name__ == "__main__":
    main()
