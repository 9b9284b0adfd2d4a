"""Odd but valid pods, quotas and Inventories, through the webhook and the extender."""

import asyncio
import base64
import copy
import json
import random

import jsonpatch
import pytest

from aliquot.admission import choice
from aliquot.kube.objects import live_pod
from aliquot.model.codec import decode, encode
from aliquot.model.inventory import Gpu, Instance, Inventory, Offer
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.model.quota import parse_quota
from tests.support.builders import SIDECAR, container, pod, quota
from tests.support.control import Control, stored
from tests.support.steps import steps

SEEDS = 30
ASKS = [
    *({"memory": size} for size in ("128Mi", "129Mi", "0.3Gi", "7Gi", "41Gi", "16Ti")),
    *({"memory": "1Gi", "compute": percent} for percent in (1, 51, 100)),
    *({"memory": "256Mi", "gpus": 2}, {"gpus": 1}, {"gpus": 4}, {"aliyun": 1}, {"vgpus": 1}),
    *({"nvidia": amount} for amount in (0.001, 0.1, 0.999, 1, 3)),
    *({"shared": count} for count in (1, 4)),
    *({"gpumem_percent": 1}, {"gpucores": 100}, {"huawei": 640}, {"nvidia.com/mig-1g.5gb": 1}),
]
AMOUNTS = ["0", "1n", "1", "0.5", "100Gi", "1e400", "1e1002", "9223372036854775807"]
OFFERS = [
    *[Offer()] * 4,
    Offer(replicas=1000),
    Offer(resource="nvidia.com/gpu.shared", replicas=7),
    Offer(resource="nvidia.com/gpu.shared", replicas=100, mps=True, only_one=True),
    Offer(resource=""),
]


def odd_inventory(draw, name, cards):
    def kind():
        mib = draw.choice([0, 1, 127, 128, 16000, 81559, 81559, 81559, 1 << 24])
        mig = Instance(profile="1g.5gb", number=0, card_mib=40000) if draw.random() < 0.1 else None
        return {
            "model": draw.choice(["", "H100", "é" * 90]),
            "memory_mib": mib,
            "reserved_mib": draw.choice([0] * 8 + [mib]),
            "offer": Offer(resource="nvidia.com/mig-1g.5gb") if mig else draw.choice(OFFERS),
            "mig": mig,
        }

    kinds = [kind() for _ in range(draw.randint(1, 3))]
    gpus = (
        Gpu(
            uuid=f"{name}-{n}",
            index=draw.choice([n, 0, -1]),
            unsold_mib=draw.choice([0] * 8 + [1, 10**30]),
            withheld=draw.choice([None] * 9 + ["away"]),
            numa_node=draw.choice([None, 0, 1]),
            nvlink_peers=draw.choice([(), (n,), (0, 999)]),
            **kinds[n % len(kinds)],
        )
        for n in range(cards)
    )
    return decode(encode(Inventory(gpus=tuple(gpus))), Inventory)


def odd_quota(draw, name):
    keys = draw.sample(["memory", "compute", "gpus", "nvidia", "gpumem", "aliyun", "shared"], 2)
    return parse_quota(quota(name, **{key: draw.choice(AMOUNTS[-5:] + AMOUNTS) for key in keys}))


def odd_pod(draw, size):
    """`size` has a count for each part of it that can grow."""
    asks = draw.sample(ASKS, draw.randint(1, 3))
    roles = draw.choice([["main"], ["init"], ["main", "init", "sidecar"]])
    cpu, policy = draw.choice(AMOUNTS), draw.choice(["", "spread", "binpack"])
    annotations = {choice.CARD_POLICY: policy, choice.NUMA: draw.choice(["", "true"])}
    annotations[choice.MODES[0]] = draw.choice([""] * 9 + ["mig"])
    if draw.random() < 0.3:
        annotations["gpu-memory"] = "200"
    annotations[choice.NOT_MODELS] = ",".join(f"z{n}" for n in range(size["models"]))
    annotations[choice.NOT_UUIDS] = ",".join(f"n0-{n + 1}" for n in range(size["UUIDs"]))
    annotations |= {f"note{n}": "x" for n in range(size["annotations"])}
    variables = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, {"name": "A", "value": "1"}]
    lists = {"main": [container("first", cpu=cpu)], "init": []}
    lists["main"] += (container(f"plain{n}", cpu=1) for n in range(size["plain containers"]))
    for n in range(size["GPU containers"]):
        role = roles[n % len(roles)]
        extra = (SIDECAR if role == "sidecar" else {}) | {"env": variables * size["variables"]}
        lists["main" if role == "main" else "init"].append(
            container(f"c{n}", extra, **asks[n % len(asks)])
        )
    tolerations = [{"key": f"k{n}", "operator": "Exists"} for n in range(size["tolerations"])]
    spec = {"initContainers": lists["init"], "tolerations": tolerations}
    spec["priority"] = draw.choice([0, 9])
    metadata = {"annotations": annotations, "uid": "odd", "namespace": "default"}
    return json.loads(json.dumps(pod("odd", *lists["main"], spec=spec, metadata=metadata)))


USUAL = {
    "GPU containers": 3,
    "plain containers": 0,
    "variables": 0,
    "tolerations": 0,
    "annotations": 0,
    "models": 0,
    "UUIDs": 0,
    "quotas": 1,
    "nodes": 3,
    "cards": 4,
}
LARGEST = {
    "GPU containers": 120,
    "plain containers": 400,
    "variables": 400,
    "tolerations": 800,
    "annotations": 800,
    "models": 64,
    "UUIDs": 1024,
    "quotas": 40,
    "nodes": 48,
    "cards": 64,
}


def life_of_a_pod(seed, size, is_counted=True):
    """Its steps from admission to its end, and how far it got."""
    draw = random.Random(seed)
    control = Control(placement=draw.choice(["pack", "pack", "binpack", "spread"]))
    manifest, has_quotas = odd_pod(draw, size), draw.choice([0, 0, 1])
    # Further nodes and quotas are like the first ones, so that only their number changes.
    for n in range(size["nodes"]):
        cards = odd_inventory(random.Random(f"{seed}/{n % 3}"), f"n{n}", size["cards"])
        control.add_node(f"n{n}", cards)
        control.run(f"tenant{n}", f"n{n}", 0, 128 + n)
    for n in range(size["quotas"] * has_quotas):
        control.cache.see_quota(f"default/q{n}", odd_quota(random.Random(seed), f"q{n}"))
    outcome = []

    def live():
        answer = asyncio.run(control.review(manifest))
        if not answer["allowed"]:
            outcome.append("refused")
            return
        made = jsonpatch.apply_patch(manifest, json.loads(base64.b64decode(answer["patch"])))
        again = copy.deepcopy(manifest)
        again["metadata"]["annotations"][REQUEST_ANNOTATION] = encode(live_pod(made).request)
        assert asyncio.run(control.review(again, old=made))["allowed"]
        outcome.append("placed" if control.schedule(made) else "pending")
        if control.cache.kept.draining:  # That takes searches which a hopeless pod is spared.
            outcome[0] = "kept"
        control.end("tenant0")
        control.woken()
        control.end("odd")

    return (steps(live) if is_counted else live()), outcome[0], control


@pytest.fixture(autouse=True)
def on_this_thread(monkeypatch):
    monkeypatch.setattr("aliquot.control.webhook.workers.SIZE_CLASSES", (1 << 30,))


def test_nothing_raises_and_nothing_stays_booked():
    outcomes = set()
    for seed in range(5 * SEEDS):
        draw = random.Random(seed)
        size = USUAL | {"GPU containers": draw.choice([1, 2, 9, 17]), "cards": draw.randint(1, 9)}
        _, outcome, control = life_of_a_pod(seed, size, is_counted=False)
        outcomes.add(outcome)
        booked = {key for node in control.cache.ledger.nodes.values() for key in node.pods}
        assert booked == {"tenant1", "tenant2"} or outcome == "refused", seed
        control.add_node(
            "usual", Inventory(gpus=(Gpu(uuid="u", index=0, model="", memory_mib=999),))
        )
        neighbour = stored(pod("usual", memory="512Mi"), in_namespace="another")
        assert control.schedule(neighbour, ["usual"]) == "usual", seed
    assert outcomes >= {"placed", "pending"}


@pytest.mark.slow
@pytest.mark.parametrize("part", LARGEST)
def test_no_cost_grows_faster_than_the_input(part, monkeypatch):
    """Under a square, each item of the second stretch would cost four times one of the first."""
    # This fixed allowance is used at some sizes and not at others, which would hide the trend.
    monkeypatch.setattr("aliquot.placement.filter.effort.MOST_BACKTRACKING_STEPS", 0)
    compared, counts = 0, [LARGEST[part] // 16, LARGEST[part] // 4, LARGEST[part]]
    for seed in range(SEEDS if part in ("GPU containers", "cards", "nodes") else 4):
        lives = (life_of_a_pod(seed, USUAL | {part: count}) for count in counts)
        (few, more, most), outcomes, _ = zip(*lives, strict=True)
        if len(set(outcomes)) == 1:
            compared += 1
            assert most - more <= 1.5 * 4 * max(more - few, few / 10), (seed, few, more, most)
    assert compared
