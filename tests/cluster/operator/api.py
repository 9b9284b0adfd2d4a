"""Direct calls to a test API server, which are far quicker than kubectl."""

MERGE = {"Content-Type": "application/merge-patch+json"}
NAMESPACE = "gpu-operator"
NODES = "/api/v1/nodes"
ALL_PODS = "/api/v1/pods"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
TENANTS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
POLICY = f"{POLICIES}/cluster-policy"
POOLS = "/apis/nvidia.com/v1alpha1/nvidiadrivers"


class Api:
    def __init__(self, plane):
        self.http = plane.client()

    def get(self, path):
        return _answer(self.http.get(path))

    def named(self, path):
        return {each["metadata"]["name"]: each for each in self.get(path)["items"]}

    def create(self, path, body):
        return _answer(self.http.post(path, json=body))

    def patch(self, path, body):
        return _answer(self.http.patch(path, json=body, headers=MERGE))

    def delete(self, path):
        self.http.delete(path, params={"gracePeriodSeconds": 0})

    def label(self, node, labels):
        self.patch(f"{NODES}/{node}", {"metadata": {"labels": labels}})

    def labels(self, node):
        return self.get(f"{NODES}/{node}")["metadata"]["labels"]


def _answer(response):
    assert response.is_success, response.text
    return response.json()
