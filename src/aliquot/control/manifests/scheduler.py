"""The stock kube-scheduler's configuration, under our name."""

from typing import Any

from aliquot.model.keys import TOTALS
from aliquot.model.names import GANG_MEMBER, SCHEDULER, SEAT

# These would outvote the placement policy. What a pod itself says it prefers still counts.
_UNASKED_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")
# A standby notices both the last renewal and its expiry up to 2.2 retry periods late. The defaults
# add up to 24 s, and these to under 18, while a leader outlasts as long a loss of the API server.
_ELECTION = {"leaseDuration": "13s", "renewDeadline": "11s", "retryPeriod": "1s"}
# The default of 50 calls a second would hold up a burst of pods.
CLIENT_RATE = {"qps": 1000, "burst": 2000}


def scheduler_configuration(
    namespace: str, extender_url: str, kubeconfig: str | None
) -> dict[str, Any]:
    profile = {
        "schedulerName": SCHEDULER,
        "plugins": {"score": {"disabled": [{"name": name} for name in _UNASKED_SCORES]}},
        "pluginConfig": [{"name": "PodTopologySpread", "args": {"defaultingType": "List"}}],
    }
    extender = {
        "urlPrefix": extender_url,
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "preemptVerb": "preempt",
        "bindVerb": "bind",
        "weight": 1,
        "nodeCacheCapable": True,
        "httpTimeout": "15s",
        "managedResources": [
            {"name": SEAT},
            {"name": GANG_MEMBER, "ignoredByScheduler": True},
            *({"name": key, "ignoredByScheduler": True} for key in TOTALS),
        ],
    }
    # It has no managed resource, so it hears of pods without GPUs, which can strand them too.
    for_other_pods = {
        "urlPrefix": extender_url,
        "prioritizeVerb": "prioritize-host",
        "weight": 1,
        "nodeCacheCapable": True,
        "httpTimeout": "2s",
        "ignorable": True,
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig or "", **CLIENT_RATE},
        "leaderElection": {"resourceNamespace": namespace, "resourceName": SCHEDULER, **_ELECTION},
        # In a sample of the nodes, all those with a free GPU could be missing.
        "percentageOfNodesToScore": 100,
        "profiles": [profile],
        "extenders": [extender, for_other_pods],
    }
