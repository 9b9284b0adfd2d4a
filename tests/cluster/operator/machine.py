"""Stands in for what runs on a node: the kubelet, the driver, both plugins, Feature Discovery."""

import yaml

from aliquot.model import names
from aliquot.model.codec import encode
from aliquot.model.inventory import Gpu, Inventory
from tests.cluster.operator.api import CONFIG_MAPS, MERGE, NODES
from tests.cluster.operator.controller import (
    GPU_NAMES,
    MPS,
    PLUGIN,
    VALIDATOR,
    image_of,
    is_ready,
)
from tests.support.builders import uuid

CARDS = 2
# Driver versions, each with its fault.
CRASHES, NOT_FOUND, LOSES_A_CARD, MISCOUNTS = "1.crash", "2.absent", "3.loses", "4.miscounts"


class Machine:
    def __init__(self, api, name):
        self._api = api
        self._path = f"{NODES}/{name}"
        self.driver = None
        self.has_broken_mps = self.has_broken_agent = False
        self.has_booked_twice = False

    def run_round(self, node, policy, ours, here):
        driver = next((pod for app, pod in ours.items() if app.startswith("driver-")), None)
        self.driver = None
        if driver and is_ready(driver):
            self.driver = _version_of(driver)
        offered, labels = {}, {}
        if self.driver:
            offered, labels = self._nvidias_plugin(node, policy, ours)
        if offered and any(_is_ours(pod) for pod in here):
            self.has_booked_twice = True
        annotations = self._agent(node, offered, bool(self.driver or not policy))
        self._publish(node, offered, labels, annotations)
        for pod in here:
            self._tend(pod, node)

    def _nvidias_plugin(self, node, policy, ours):
        config = self._profile(node, policy)
        if config is None:
            return {}, {}
        method, sharing = next(iter(config.get("sharing", {"none": {}}).items()))
        replicas = next((each["replicas"] for each in sharing.get("resources", ())), 1)
        labels = {
            "nvidia.com/cuda.driver-version.full": self.driver,
            "nvidia.com/gpu.product": "NVIDIA-L4",
            "nvidia.com/gpu.count": str(CARDS),
            "nvidia.com/gpu.sharing-strategy": method.replace("timeSlicing", "time-slicing"),
            "nvidia.com/mps.capable": str(method == "mps").lower(),
        }
        if not is_ready(ours.get(PLUGIN)) or (method == "mps" and not is_ready(ours.get(MPS))):
            return {}, labels
        name = "nvidia.com/gpu" + ".shared" * sharing.get("renameByDefault", False)
        return {name: (CARDS - (self.driver == LOSES_A_CARD)) * replicas}, labels

    def _profile(self, node, policy):
        """None if the plugin's config manager would fail."""
        settings = policy["spec"]["devicePlugin"].get("config", {})
        if not settings.get("name"):
            return {}
        texts = self._api.named(CONFIG_MAPS).get(settings["name"], {}).get("data")
        name = node["metadata"]["labels"].get("nvidia.com/device-plugin.config")
        name = name or settings.get("default")
        if not texts or (name and name not in texts):
            return None
        return yaml.safe_load(texts[name]) if name else {}

    def _agent(self, node, offered, has_driver):
        labels = node["metadata"]["labels"]
        if names.NODE_LABEL not in labels or self.has_broken_agent or not has_driver:
            return {}
        why = f"another plugin offers it as {min(offered)}" if offered else None
        gpus = tuple(
            Gpu(uuid=uuid(n), index=n, model="L4", memory_mib=23034, withheld=why)
            for n in range(CARDS)
        )
        offered[names.SEAT] = 1000
        withheld = "it is being released" if names.RELEASING_LABEL in labels else None
        return {names.INVENTORY_ANNOTATION: encode(Inventory(gpus=gpus, withheld=withheld))}

    def _publish(self, node, offered, labels, annotations):
        metadata = {"labels": labels, "annotations": annotations}
        if any(not v.items() <= node["metadata"].get(k, {}).items() for k, v in metadata.items()):
            self._api.patch(self._path, {"metadata": {k: v for k, v in metadata.items() if v}})
        had = node["status"].get("allocatable", {})
        has = dict.fromkeys(had, "0") | {
            k: "1k" if n == 1000 else str(n) for k, n in offered.items()
        }
        if has != had:
            self._api.patch(
                f"{self._path}/status", {"status": {"allocatable": has, "capacity": has}}
            )

    def _tend(self, pod, node):
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
        if "deletionTimestamp" in pod["metadata"]:
            self._api.delete(path)
            return
        app = pod["metadata"].get("labels", {}).get("app", "")
        ready, state, restarts = True, {"running": {}}, 0
        if app.startswith("driver-") and _version_of(pod) == CRASHES:
            ready, state, restarts = False, {"waiting": {"reason": "CrashLoopBackOff"}}, 11
        elif app.startswith("driver-") and _version_of(pod) == NOT_FOUND:
            ready, state = False, {"waiting": {"reason": "ImagePullBackOff"}}
        elif app == VALIDATOR:
            capacity = node["status"].get("capacity", {}).items()
            ready = any(name.startswith(GPU_NAMES) and n != "0" for name, n in capacity)
        elif app == MPS:
            ready = not self.has_broken_mps
        if ready != is_ready(pod) or "containerStatuses" not in pod["status"]:
            container = {key: pod["spec"]["containers"][0][key] for key in ("name", "image")}
            container |= {"imageID": "", "ready": ready, "restartCount": restarts, "state": state}
            status = {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": str(ready)}],
                "containerStatuses": [container],
            }
            self._api.http.patch(f"{path}/status", json={"status": status}, headers=MERGE)

    def smoke_report(self):
        wrong = 7 * (self.driver == MISCOUNTS)
        sizes = {"count": 1024, "totalMiB": 1024, "refusedAtMiB": 640}
        return sizes | {"wrong": wrong, "driver": self.driver, "simulated": True}


def _version_of(driver_pod):
    return image_of(driver_pod).partition(":")[2].removesuffix("-ubuntu24.04")


def _is_ours(pod):
    return names.ASSIGNMENT_ANNOTATION in pod["metadata"].get("annotations", {})
