"""The DeviceClass, and what keeps an agent to its own tickets."""

from aliquot.control.manifests.cel import text
from aliquot.control.manifests.pod_status_policy import TOKENS_NODE
from aliquot.control.manifests.validating import Object, policy
from aliquot.model.claims import API, DEVICE_CLASS, DRIVER


def device_class() -> Object:
    selectors = [{"cel": {"expression": f"device.driver == {text(DRIVER)}"}}]
    head = {"apiVersion": API, "kind": "DeviceClass", "metadata": {"name": DEVICE_CLASS}}
    return head | {"spec": {"selectors": selectors}}


def ticket_policy(account: str, namespace: str) -> list[Object]:
    spec = "(object == null ? oldObject : object).spec"
    is_own = f"{TOKENS_NODE}.all(node, node == {spec}.?nodeName.orValue(''))"
    rules = {
        f"{spec}.driver == {text(DRIVER)} && {is_own}": (
            f"an aliquot agent may publish only its own node's ResourceSlices of {DRIVER}"
        )
    }
    is_agent = f"request.userInfo.username == 'system:serviceaccount:{namespace}:{account}'"
    applies_to, group = ("CREATE DELETE", "resourceslices"), API.partition("/")[0]
    return policy("aliquot-agent-keeps-to-its-tickets", applies_to, rules, is_agent, group=group)
