"""What one module leaves in the shared API server never reaches the next."""

import json

from tests.support.builders import namespace
from tests.support.commands import eventually

UNREACHABLE_WEBHOOK = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "ValidatingWebhookConfiguration",
    "metadata": {"name": "left"},
    "webhooks": [
        {
            "name": "left.aliquot.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "left", "name": "absent"}},
            "rules": [
                dict.fromkeys(("apiGroups", "apiVersions", "operations", "resources"), ("*",))
            ],
        }
    ],
}


def test_nothing_that_was_added_changed_or_deleted_stays_even_if_the_server_was_left_down(plane):
    def state():
        shown = "-ojsonpath={.items[*].metadata.name} {.items[*].metadata.labels}"
        return plane.kubectl("get", "namespaces,clusterroles", shown).stdout

    def may_create():
        trial = plane.kubectl("create", "namespace", "x", "--dry-run=server", check=False)
        return trial.returncode == 0

    before = state()
    held = namespace("left")
    held["metadata"]["finalizers"] = ["aliquot.test/never"]
    plane.kubectl("label", "namespace/default", "left=yes")
    plane.kubectl("delete", "clusterrole/view")
    for manifest in (held, UNREACHABLE_WEBHOOK):
        plane.kubectl("create", "-f-", input=json.dumps(manifest))
    eventually(lambda: not may_create())
    assert state() != before
    plane.api_server.service.stop()

    plane.api_server.reset()
    eventually(lambda: state() == before and may_create())
