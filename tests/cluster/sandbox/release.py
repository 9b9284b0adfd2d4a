"""The chart in a test cluster, through the real Helm."""

import json

import yaml

from aliquot.model.names import DEFAULT_NAMESPACE
from tests.cluster.sandbox.node import DRIVER
from tests.cluster.sandbox.product_image import REPOSITORY
from tests.support.commands import CHART, eventually


def merged(*layers):
    """As Helm merges values."""
    result = {}
    for key, value in (item for layer in layers for item in layer.items()):
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if is_nested else value
    return result


def sandbox_values(first_node):
    """A simulated driver, and no CPU set aside, since all nodes share the machine's few cores."""
    light = {"resources": {"requests": {"cpu": None}}}
    never = {"pullPolicy": "Never"}
    place = {
        "nodeSelector": {"kubernetes.io/hostname": first_node},
        "tolerations": [{"operator": "Exists"}],
    }
    return {
        "image": {"repository": REPOSITORY, **never},
        "control": {"replicas": 1, **place, **light},
        "scheduler": {"image": never, **light},
        "agent": {"driverRoot": DRIVER, "cdiSpec": "cdi.json", **light},
        "mps": light,
        "console": {"enabled": False, "intervalSeconds": 2, **light},  # on, where a test needs it
    }


class Release:
    def __init__(self, plane, first_node):
        self._plane = plane
        self._usual = sandbox_values(first_node)
        self.values = {}

    def helm(self, *arguments, **options):
        return self._plane.place.run(
            "helm", *arguments, "--namespace", DEFAULT_NAMESPACE, **options
        )

    def install(self, values):
        self.values = values
        self.helm("install", "aliquot", CHART, "--create-namespace", self.values_flag())

    def upgrade(self, **changes):
        """Each replaces that whole part of the values."""
        self.values |= changes
        self.helm("upgrade", "aliquot", CHART, self.values_flag())

    def pods(self, component, fields=""):
        """Oldest first, and none that is ending."""
        label = f"app.kubernetes.io/component={component}"
        found = self._plane.items("pods", DEFAULT_NAMESPACE, label, fields)
        staying = (pod for pod in found if "deletionTimestamp" not in pod["metadata"])
        return sorted(staying, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def wait_until_rolled_out(self):
        """Until then, a pod with the old settings may still answer."""

        def ours(kind, api="/apis/apps/v1"):
            label = "app.kubernetes.io/name=aliquot"
            for each in self._plane.items(kind, DEFAULT_NAMESPACE, label, api=api):
                metadata, status = each["metadata"], each["status"]
                assert "deletionTimestamp" not in metadata, f"{metadata['name']} is ending"
                assert kind == "pods" or status.get("observedGeneration") == metadata["generation"]
                yield each

        def is_done():
            for each in ours("deployments"):
                counts = ("replicas", "updatedReplicas", "readyReplicas")
                assert {each["status"].get(key, 0) for key in counts} == {each["spec"]["replicas"]}
            for each in ours("daemonsets"):
                counts = ("desiredNumberScheduled", "updatedNumberScheduled", "numberReady")
                is_even = len({each["status"].get(key, 0) for key in counts}) == 1
                assert is_even or each["metadata"]["name"] != "aliquot-agent", each["status"]
            return all(ours("pods", "/api/v1"))

        eventually(is_done, seconds=240)

    def values_flag(self):
        file = self._plane.folder / "values.json"
        known = yaml.safe_load((CHART / "values.yaml").read_text())  # It may be the released one.
        usual = {key: value for key, value in self._usual.items() if key in known}
        file.write_text(json.dumps(merged(usual, self.values)))
        return f"--values={file}"
