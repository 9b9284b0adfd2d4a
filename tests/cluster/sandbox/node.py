"""A real kubelet and containerd, with mounts and cgroups of their own.

A node with `no-cdi` in its name has CDI turned off.
"""

import json
import resource
from pathlib import Path

from aliquot.local import mps_stand_in
from aliquot.model.names import MPS_CONTROL
from tests.cluster.sandbox.images import PYTHON
from tests.cluster.sandbox.isolation import HOLD, Place
from tests.support import downloads
from tests.support.builders import IMAGE
from tests.support.commands import eventually

DRIVER = "/var/lib/driver"

# The kubelet would write these. Plain files are bound over them, so the machine's stay as they are.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
enable_cdi = {enable_cdi}
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = {disable_cgroup}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{folder}/networks"
"""


class Node:
    def __init__(self, plane, cgroups, name, number):
        self.name = name
        self.address = f"192.0.2.{20 + number}"
        self.folder = plane.folder / name
        self._plane = plane
        self._number = number
        # Under cgroup v2 the caller's cgroup hands down no controllers, so pods get no limits.
        self._controllers = cgroups.v1_controllers
        script = (
            f"{cgroups.joining_script(name)} exec unshare --mount --uts --cgroup bash -c '{HOLD}'"
        )
        command = plane.place.enter("bash", "-c", script)
        self.place = Place(command, plane.place.environment, plane.folder, name)

    def start(self, seed_images, *archives):
        for part in ("lib", "log", "networks"):
            (self.folder / part).mkdir(parents=True)
        self._plane.api_server.add_address(self.address)
        self.place.run("bash", "-ec", "\n".join(self._mounts()))
        seed_images(self.folder / "lib/containerd")
        self._start_containerd()
        for archive in archives:
            self.load_image(archive)
        self._start_kubelet()

    def load_image(self, archive):
        eventually(lambda: self.place.run("ctr", "-n", "k8s.io", "images", "import", archive))

    def install_driver(self, gpus):
        """Its devices are a mount, as real ones are, and so stay writable in a read-only root."""
        cards = (gpu if gpu.startswith("--") else f"--gpu={gpu}" for gpu in gpus)
        self.place.run("aliquot", "sim", *cards, f"--install={DRIVER}")
        self.place.run("mount", "--bind", f"{DRIVER}/dev", f"{DRIVER}/dev")
        # The installed one starts this checkout's Python, which no image has.
        stand_in = f"#!{PYTHON} -IS\n{Path(mps_stand_in.__file__).read_text()}"
        self.place.path(f"{DRIVER}/usr/bin/{MPS_CONTROL}").write_text(stand_in)

    def wait_until_ready(self):
        node = f"node/{self.name}"
        eventually(lambda: self._plane.kubectl("wait", "--for=condition=Ready", node))

    def _mounts(self):
        yield f"{self._plane.busybox} hostname {self.name}"
        yield "umount --recursive /sys/fs/cgroup"
        yield f"mount -t {'tmpfs' if self._controllers else 'cgroup2'} none /sys/fs/cgroup"
        for controllers in self._controllers:
            folder = f"/sys/fs/cgroup/{controllers.removeprefix('name=')}"
            options = f"none,{controllers}" if "=" in controllers else controllers
            yield f"mkdir {folder}; mount -t cgroup -o {options} cgroup {folder}"
        if self._controllers:
            yield "mkdir /sys/fs/cgroup/unified; mount -t cgroup2 none /sys/fs/cgroup/unified"
        for setting, value in SYSCTLS.items():
            stand_in = self.folder / setting.replace("/", ".")
            yield f"echo {value} > {stand_in}; mount --bind {stand_in} /proc/sys/{setting}"
        yield "[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg"
        yield f"mount --bind {self.folder}/lib /var/lib; mount --bind {self.folder}/log /var/log"
        yield "mount -t tmpfs -o noexec tmpfs /run; mkdir /run/cdi; mount --make-rshared /"

    def _start_containerd(self):
        subnet = f"198.18.{self._number}.0/24"
        addresses = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {
            "cniVersion": "0.4.0",
            "name": "pods",
            "plugins": [{"type": "ptp", "ipam": addresses}],
        }
        (self.folder / "networks/pods.conflist").write_text(json.dumps(network))
        config = self.folder / "containerd.toml"
        config.write_text(
            CONTAINERD.format(
                image=IMAGE,
                enable_cdi=json.dumps("no-cdi" not in self.name),
                disable_cgroup=json.dumps(not self._controllers),
                plugins=downloads.container_tools() / "usr/lib/cni",
                folder=self.folder,
            )
        )
        self.containerd = self.place.start("containerd", "containerd", f"--config={config}")

    def _start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self.address,
            "healthzPort": 0,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "cgroupsPerQOS": bool(self._controllers),
            "enforceNodeAllocatable": [],
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "volumePluginDir": "/var/lib/kubelet/volumeplugins",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "10Mi"},
            "nodeStatusUpdateFrequency": "2s",
            "featureGates": {"KubeletCrashLoopBackOffMax": True},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
        }
        (self.folder / "kubelet.json").write_text(json.dumps(config))
        self.kubelet = self.place.start(
            "kubelet",
            *("kubelet", f"--config={self.folder}/kubelet.json", f"--node-ip={self.address}"),
            f"--kubeconfig={self._plane.folder}/admin.kubeconfig",
        )
