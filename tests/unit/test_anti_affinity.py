"""Pod anti-affinity on cards, and replicas that keep apart by themselves."""

import random
from collections import Counter

import pytest

from aliquot.model.affinity import MOST_ENTRIES, MOST_TERMS, TOPOLOGY_KEY
from aliquot.model.errors import BadInputError
from aliquot.model.podspec import PREFERRED, REQUIRED
from tests.support.affinity import avoiding, labelled
from tests.support.builders import container, namespace, pod, workload
from tests.support.planning import Planning, gpu_node

POLICIES = "pack", "binpack", "spread"


def cards(planned):
    return {(planned["node"], piece["gpu"]) for piece in planned["slices"]}


def on_each_card(pods):
    return sorted(Counter(card for each in pods for card in cards(each)).values())


def web(replicas, spec=None, memory="2Gi", **limits):
    return workload("Deployment", pod("web", memory=memory, spec=spec, **limits), replicas=replicas)


def two_by_two(folder, **config):
    return Planning(folder, [gpu_node(name, count=2) for name in "ab"], **config)


@pytest.mark.parametrize("placement", POLICIES)
def test_a_required_term_leaves_a_pod_waiting_and_a_preferred_one_evens_out(tmp_path, placement):
    planning = two_by_two(tmp_path, placement=placement)
    *placed, last = planning(web(5, avoiding("web")))
    assert on_each_card(placed) == [1, 1, 1, 1]
    assert "only on cards that its own or another pod's anti-affinity" in last["reason"]
    assert not last["warnings"]
    assert on_each_card(planning(web(9, avoiding("web", weight=1)))) == [2, 2, 2, 3]


def test_the_lighter_preference_gives_way(tmp_path):
    terms = [avoiding(app, weight)["affinity"] for app, weight in (("x", 90), ("y", 10))]
    rules = {PREFERRED: [each["podAntiAffinity"][PREFERRED][0] for each in terms]}
    _, y, last = Planning(tmp_path, [gpu_node(count=2)])(
        labelled("x", memory="12Gi"),
        labelled("y", memory="9Gi"),
        pod("last", memory="2Gi", spec={"affinity": {"podAntiAffinity": rules}}),
    )
    assert cards(last) == cards(y)


@pytest.mark.parametrize(
    ("reach", "shares"),
    [
        ({}, True),
        ({"namespaces": ["other"]}, False),
        ({"namespaceSelector": {}}, False),
        ({"namespaceSelector": {"matchLabels": {"aliquot.dev/team": "red"}}}, False),
        ({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "other"}}}, False),
        ({"namespaceSelector": {"matchLabels": {"aliquot.dev/team": "blue"}}}, True),
        ({"namespaces": ["other"], "matchLabelKeys": ["app"]}, True),
        ({"namespaces": ["other"], "mismatchLabelKeys": ["app"]}, False),
        ({"namespaces": ["other"], "labelSelector": None}, True),
    ],
)
def test_a_term_selects_as_in_kubernetes_whichever_pod_comes_first(tmp_path, reach, shares):
    shy = labelled("shy", memory="1Gi", spec=avoiding("db", **reach))
    db = labelled("db", memory="1Gi")
    db["metadata"]["namespace"] = "other"
    for pods in ((shy, db), (db, shy)):
        first, second = two_by_two(tmp_path)(namespace("other", team="red"), *pods)
        assert (cards(first) == cards(second)) == shares


def test_mig_instances_count_as_their_card(tmp_path):
    node = gpu_node(mib=24258, model="A30", count=2, mig=["1g.6gb"] * 4)
    asking = pod("web", spec=avoiding("web"), gpumem=1000)
    asking["metadata"]["annotations"] = {"nvidia.com/vgpu-mode": "mig"}
    pods = Planning(tmp_path, [node])(workload("Deployment", asking, replicas=3))
    assert on_each_card(pods) == [1, 1] and pods[2]["status"] == "pending"


def test_a_preference_goes_before_links(tmp_path):
    node = gpu_node(count=2, link="nvlink")
    node["gpus"] += gpu_node(count=2, link="pcie-switch")["gpus"]
    pods = Planning(tmp_path, [node])(web(2, avoiding("web", weight=1), gpus=2))
    assert [sorted(gpu for _, gpu in cards(each)) for each in pods] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("seed", range(30))
def test_no_anti_affine_pods_share_a_card_and_no_pod_waits_that_has_a_place(tmp_path, seed):
    draw, manifests, wishes = random.Random(seed), [], []
    for number in range(24):
        app, shunned = draw.choice("xyz"), draw.choice("xyz--")
        gpus, containers = draw.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
        members = [container(f"c{n}", memory="1Gi", gpus=gpus) for n in range(containers)]
        weight = draw.choice([None, None, 5])
        spec = avoiding(shunned, weight) if shunned != "-" else None
        manifests.append(pod(f"p{number}", *members, spec=spec, metadata={"labels": {"app": app}}))
        wishes.append((app, None if weight else shunned, gpus))
    nodes = [gpu_node(name, mib=80000, count=3) for name in "ab"]
    pods = Planning(tmp_path, nodes, placement=draw.choice(POLICIES))(*manifests)
    for number, (app, shunned, gpus) in enumerate(wishes):
        earlier = zip(pods, wishes[:number], strict=False)
        apart = [each for each, (its, against, _) in earlier if app == against or its == shunned]
        barred = set().union(*map(cards, apart))
        has_place = any(sum((n, gpu) not in barred for gpu in range(3)) >= gpus for n in "ab")
        waiting = [each["name"] for each in pods[:number] if each["status"] == "pending"]
        is_kept = any(f"kept for default/{name}," in pods[number]["reason"] for name in waiting)
        assert (pods[number]["status"] == "placed" or is_kept) == has_place
        assert not cards(pods[number]) & barred


def test_terms_are_bounded_and_checked(tmp_path):
    many, long, mistaken = avoiding("web"), avoiding("web", namespaces=[]), avoiding("web", 101)
    many["affinity"]["podAntiAffinity"][REQUIRED] *= MOST_TERMS + 1
    long["affinity"]["podAntiAffinity"][REQUIRED][0]["namespaces"] += map(str, range(MOST_ENTRIES))
    together = {"affinity": {"podAffinity": avoiding("web")["affinity"]["podAntiAffinity"]}}
    planning = two_by_two(tmp_path)
    for spec in (many, long):
        (refused,) = planning(web(1, spec))
        assert refused["status"] == "refused" and "one label in common" in refused["reason"]
    with pytest.raises(BadInputError, match=r"weight.*100"):
        planning(web(1, mistaken))
    assert f"knows the topologyKey {TOPOLOGY_KEY}" in planning(web(1, together))[0]["warnings"][0]
    (other,) = planning(web(1, avoiding("web", topologyKey="rack")))
    assert other["warnings"] == ["plan does not model affinity.podAntiAffinity"]


@pytest.mark.parametrize("gpus", [1, 2])
def test_replicas_take_distinct_cards_of_those_in_use(tmp_path, gpus):
    busy = [pod(f"busy-{n}", memory="9Gi") for n in range(4)]
    pods = two_by_two(tmp_path)(*busy, web(4 // gpus, gpus=gpus))[4:]
    assert on_each_card(pods) == [1, 1, 1, 1]
    assert on_each_card(two_by_two(tmp_path)(*busy, web(8 // gpus, gpus=gpus))[4:]) == [2] * 4
    job = workload("Job", pod("job", memory="2Gi", gpus=gpus), parallelism=2)
    assert on_each_card(two_by_two(tmp_path)(*busy, job)[4:]) == [2] * gpus


def test_replicas_open_no_idle_card_to_be_apart(tmp_path):
    pods = two_by_two(tmp_path)(web(3), *(pod(f"whole-{n}", gpus=1) for n in range(3)))
    assert on_each_card(pods) == [1, 1, 1, 3]


def test_replicas_spoil_no_gap_that_pods_like_the_earlier_ones_would_fill(tmp_path):
    planning = Planning(tmp_path, [gpu_node(name, mib=16384, count=8) for name in "abc"])
    halves = [pod(f"half-{n}", memory="8Gi") for n in range(33)]
    *_, first, second, last = planning(
        *halves, pod("odd", memory="12Gi"), web(2), pod("last", memory="8Gi")
    )
    assert cards(first) == cards(second) != cards(last)
