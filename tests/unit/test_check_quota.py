"""A check's pod in a namespace whose quota demands CPU and memory."""

import asyncio
import copy
from types import SimpleNamespace

import pytest

from aliquot.kube.client import ApiError
from aliquot.tools.pods import quota

USUAL = {"cpu": "100m", "memory": "256Mi"}
REQUESTS = "failed quota: a: must specify requests.cpu for: bench; requests.memory for: bench"
LIMITS = "failed quota: b: must specify limits.memory for: bench"
FULL = "exceeded quota: b, requested: limits.memory=16Gi"


def has(key, hard, used="0"):
    return [{"status": {"hard": {key: hard}, "used": {key: used}}}]


def rule(**bounds):
    return [{"spec": {"limits": [{key: {"cpu": value} for key, value in bounds.items()}]}}]


@pytest.mark.parametrize(
    ("demanded", "quotas", "ranges", "requests", "limits"),
    [
        ({"cpu", "requests.memory"}, [], [], USUAL, {}),
        ({"cpu"}, has("cpu", "1", "950m"), [], {"cpu": "50m"}, {}),
        ({"limits.cpu"}, has("limits.cpu", "64"), [], {"cpu": "100m"}, {"cpu": "8000m"}),
        ({"limits.cpu"}, has("limits.cpu", "4", "1"), [], {"cpu": "100m"}, {"cpu": "3000m"}),
        ({"limits.cpu"}, has("limits.cpu", "4", "4"), [], {"cpu": "100m"}, {"cpu": "8000m"}),
        ({"limits.cpu"}, [], rule(min="500m", max="2"), {"cpu": "500m"}, {"cpu": "2000m"}),
        ({"limits.cpu"}, [], rule(maxLimitRequestRatio="4"), {"cpu": "100m"}, {"cpu": "400m"}),
    ],
)
def test_it_asks_for_what_is_demanded_and_fits(demanded, quotas, ranges, requests, limits):
    assert quota.resources_for(demanded, quotas, ranges) == {"requests": requests, "limits": limits}


def created(monkeypatch, *refusals):
    """The pod's resources and what was told, for a user who may not read the quotas."""
    monkeypatch.setattr(quota, "_PAUSE_SECONDS", 0)
    refusals, told = list(refusals), []

    async def create(resource, namespace, pod):
        if refusals:
            raise ApiError(403, refusals.pop(0))
        return copy.deepcopy(pod)

    async def refuse(*_):
        raise ApiError(403, "forbidden")

    pod = {"spec": {"containers": [{"resources": {"limits": {"gpu": 1}}}]}}
    client = SimpleNamespace(create=create, list=refuse)
    pod = asyncio.run(quota.create_within_quota(client, "team", pod, told.append))
    return pod["spec"]["containers"][0]["resources"], told


def test_each_quota_has_its_say_and_only_a_limit_is_worth_a_word(monkeypatch):
    assert created(monkeypatch) == ({"limits": {"gpu": 1}}, [])
    assert created(monkeypatch, REQUESTS) == ({"limits": {"gpu": 1}, "requests": USUAL}, [])
    resources, (told,) = created(monkeypatch, REQUESTS, LIMITS, FULL)
    assert resources == {"limits": {"gpu": 1, "memory": "16384Mi"}, "requests": USUAL}
    assert "held to memory: 16384Mi" in told


@pytest.mark.parametrize("refusals", [["forbidden"], [FULL], [LIMITS, *[FULL] * 20]])
def test_any_other_refusal_stands(monkeypatch, refusals):
    with pytest.raises(ApiError, match=refusals[-1]):
        created(monkeypatch, *refusals)
