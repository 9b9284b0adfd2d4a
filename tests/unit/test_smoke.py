"""Where the smoke pod goes, and what is made of its report."""

import pytest

from aliquot.kube.client import ApiError
from aliquot.kube.nodes import KubeNode
from aliquot.model import names
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.errors import UnavailableError
from aliquot.tools.pods.pod import NoRoomError
from aliquot.tools.smoke.asking import Asking, asking_on, namespace_for
from aliquot.tools.smoke.nodes import judge, without_report
from tests.support.builders import inventory, namespace

OURS, NVIDIAS = (
    Asking({"aliquot.dev/gpu-memory": "1024Mi"}, True),
    Asking({"nvidia.com/gpu": 1}, False),
)
GOOD = {"count": 100, "wrong": 0, "totalMiB": 1024, "refusedAtMiB": 672, "driver": "580.95.05"}


def node(has, **settings):
    annotations = {names.INVENTORY_ANNOTATION: encode(inventory(24000, **settings))}
    metadata = {"name": "n1", "annotations": annotations}
    return KubeNode({"metadata": metadata, "status": {"allocatable": has}})


def test_it_asks_whoever_serves_the_node():
    assert asking_on(node({names.SEAT: "9", "nvidia.com/gpu": "0"})) == OURS
    assert asking_on(node({names.SEAT: "0", "nvidia.com/gpu": "4"})) == NVIDIAS
    with pytest.raises(UnavailableError, match="offers no GPU: its agent has stopped"):
        asking_on(node({names.SEAT: "9"}, withheld="its agent has stopped"))


@pytest.mark.parametrize(
    ("asking", "wanted", "config", "expected"),
    [
        (NVIDIAS, namespace("shop"), None, "shop"),
        (NVIDIAS, namespace("shop"), Config(scope="labelled"), "shop"),
        (NVIDIAS, namespace("shop", managed="true"), Config(scope="labelled"), "own"),
        (OURS, namespace("shop"), Config(scope="labelled"), "shop"),
        (OURS, namespace("kube-system"), Config(), "default"),
    ],
)
def test_it_goes_where_the_right_plugin_serves_it(asking, wanted, config, expected):
    assert namespace_for(asking, wanted, config, "own") == expected


@pytest.mark.parametrize(
    ("asking", "report", "status", "text"),
    [
        (OURS, {}, "pass", "was refused after 672 MiB"),
        (OURS, {"wrong": 3}, "fail", "3 of 100 sums are wrong"),
        (OURS, {"totalMiB": 24000, "refusedAtMiB": None}, "fail", "nothing held it"),
        (NVIDIAS, {"totalMiB": 24000, "refusedAtMiB": None}, "pass", "no limit of ours"),
    ],
)
def test_a_report_is_judged(asking, report, status, text):
    check = judge("smoke/n1", asking, GOOD | report)
    assert (check.status, bool(check.fix)) == (status, status == "fail") and text in check.detail


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (TimeoutError(), "fail"),
        (UnavailableError("in the pod: cuInit failed"), "fail"),
        (NoRoomError("the node has no room for the pod"), "not-tested"),
        (ApiError(403, "forbidden"), "not-tested"),
    ],
)
def test_only_the_nodes_own_fault_fails_it(error, status):
    check = without_report("smoke/n1", error)
    assert check.status == status and check.detail and check.fix
