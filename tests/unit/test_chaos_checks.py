"""The chaos test's last check can fail."""

import json

import pytest

from aliquot.model.names import ASSIGNMENT_ANNOTATION
from tests.cluster.chaos.rest import assert_none_waits_needlessly
from tests.cluster.chaos.tenants import CARD_MIB, Tenant, Want

HELD_MIB = 20000


def check(want, holders_phase="Running"):
    piece = {"container": "main", "uuid": "card", "memoryMiB": HELD_MIB, "computePercent": 60}
    holder = {
        "metadata": {"annotations": {ASSIGNMENT_ANNOTATION: json.dumps({"slices": [piece]})}},
        "spec": {"nodeName": "n1"},
        "status": {"phase": holders_phase},
    }
    waiter = {"metadata": {"annotations": {}}, "spec": {}, "status": {"phase": "Pending"}}
    tenants = {"waiter": Tenant("waiter", {"main": want})}
    assert_none_waits_needlessly({"holder": holder, "waiter": waiter}, tenants, {"n1": ["card"]})


@pytest.mark.parametrize(
    ("fitting", "too_large"),
    [
        (Want(CARD_MIB - HELD_MIB), Want(CARD_MIB - HELD_MIB + 1)),
        (Want(1000, compute=40), Want(1000, compute=41)),
        (Want(1000), Want(1000, gpus=2)),
    ],
)
def test_a_pod_may_wait_only_if_it_does_not_fit(fitting, too_large):
    check(too_large)
    with pytest.raises(AssertionError, match="waiter fits on n1"):
        check(fitting)


def test_a_finished_pod_holds_nothing():
    with pytest.raises(AssertionError, match="waiter fits on n1"):
        check(Want(None), "Succeeded")


def test_a_bound_pod_must_have_started():
    with pytest.raises(AssertionError, match="holder has not started"):
        check(Want(None), "Pending")


def test_only_a_younger_pod_may_wait_for_kept_room_and_a_gang_waits_only_if_it_does_not_fit():
    def waiting(created):
        metadata = {"uid": created, "creationTimestamp": created}
        return {"metadata": metadata, "spec": {}, "status": {"phase": "Pending"}}

    def check(wants, kept=None, gang=""):
        pods = {created: waiting(created) for created in wants}
        tenants = {name: Tenant(name, {"main": want}, gang=gang) for name, want in wants.items()}
        assert_none_waits_needlessly(pods, tenants, {"n1": ["card"]}, kept=kept)

    kept = {"2": {"slices": [{"uuid": "card", "memoryMiB": CARD_MIB}]}}
    check({"2": Want(None, gpus=2), "3": Want(1000)}, kept)
    with pytest.raises(AssertionError, match="1 fits on n1"):
        check({"2": Want(None, gpus=2), "1": Want(1000)}, kept)
    check(dict.fromkeys("123", Want(CARD_MIB // 3 + 1)), gang="gang-1")
    with pytest.raises(AssertionError, match="gang-1 fits"):
        check(dict.fromkeys("123", Want(CARD_MIB // 3)), gang="gang-1")
