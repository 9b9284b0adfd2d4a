"""An object that cannot be read harms only what depends on it, and lifts no limit."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aliquot.control.scheduler.cache import Cache
from aliquot.kube.informer import Informer
from aliquot.kube.objects import QUOTAS, live_node, live_pod, live_quota
from aliquot.kube.running_config import (
    CONFIG_MAP,
    RunningConfig,
    read_installed_config,
    read_running_config,
)
from aliquot.kube.snapshot import read_cluster
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.errors import FormatError
from aliquot.model.host import Host
from aliquot.model.names import ASSIGNMENT_ANNOTATION, INVENTORY_ANNOTATION, REQUEST_ANNOTATION
from aliquot.placement.placer import Placer
from aliquot.queries.bookings import bookings_report
from aliquot.queries.offers import offers_report
from aliquot.queries.quota import quota_use
from aliquot.queries.waiting import Surveyor
from aliquot.tools.inspect.allowances import offers_text, quota_text
from aliquot.tools.inspect.cgpu import cgpu_text
from aliquot.tools.inspect.text import inspect_text
from aliquot.tools.operator.node_profiles import RECORD, Profiled
from aliquot.tools.operator.nodes import Node
from tests.support.builders import admitted, inventory, pod, quota, uuid

CARD = {"uuid": uuid(9), "index": 0, "model": "A30", "memoryMiB": 24000}
CUT_SHORT = '{"version":1,"sli'


def with_cards(*cards):
    return json.dumps({"version": 1, "gpus": cards})


def raw_node(name, text=None):
    annotations = {INVENTORY_ANNOTATION: text or encode(inventory(24000))}
    status = {"allocatable": {"cpu": "8", "memory": "64Gi"}}
    return {"metadata": {"name": name, "annotations": annotations}, "status": status}


def raw_pod(name, namespace="default", node=None, damaged=(), **settings):
    raw = admitted(pod(name, **settings or {"memory": "1Gi"})).object
    raw["metadata"] |= {"uid": f"uid-{name}", "namespace": namespace}
    if node:
        booking = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=1024),))
        raw["metadata"]["annotations"][ASSIGNMENT_ANNOTATION] = encode(booking)
        raw["spec"]["nodeName"] = node
    raw["metadata"]["annotations"] |= dict(damaged)
    return raw


class Cluster:
    """Serves lists, as the API client does."""

    def __init__(self, config="{}", **lists):
        self.lists = lists
        metadata = {"name": CONFIG_MAP, "namespace": "own"}
        self.config_map = {"metadata": metadata, "data": {"config.json": config}}
        lists["configmaps"] = [self.config_map]

    async def get(self, path):
        return self.config_map

    async def list(self, selection, keep):
        return list(map(keep, self.lists.get(selection.resource, ()))), "1"


@pytest.fixture
def cache():
    cache = Cache(Config(), lambda: 0)
    for name in ("n1", "n2"):
        cache.see_node(name, live_node(raw_node(name)))
    return cache


def offer(cache, namespace="default", nodes=("n1", "n2"), **settings):
    """Where a new pod would go, or why it waits."""
    new = live_pod(raw_pod("new", namespace, **settings))
    cache.see_pod(new.key, new)
    answer = cache.offer(new, nodes)
    cache.see_pod(new.key, None)
    return answer


def see_quota(cache, raw):
    cache.see_quota(live_quota(raw).key, live_quota(raw))


@pytest.mark.parametrize(
    "raw",
    [
        quota(memory="lots"),
        quota(memory="-1"),
        quota(memory="4Gi") | {"status": {"used": {"requests.aliquot.dev/gpu-memory": "?"}}},
        quota(memory="4Gi", spec={"scopeSelector": {"matchExpressions": [{"operator": "Near"}]}}),
    ],
)
def test_an_unreadable_quota_holds_its_own_namespace_until_it_is_mended_or_deleted(cache, raw):
    for remedy in (live_quota(quota(memory="4Gi")), None):
        see_quota(cache, raw)
        assert offer(cache).startswith("quota default/gpus: ")
        assert offer(cache, "other") == ["n1"]
        cache.see_quota("default/gpus", remedy)
        assert offer(cache) == ["n1"]


def test_an_unreadable_quota_holds_no_pod_that_it_says_nothing_about(cache):
    see_quota(cache, quota("batch", memory="lots", spec={"scopes": ["Terminating"]}))
    see_quota(cache, quota("cpus", cpu="lots", spec={"scopes": 7}))
    assert offer(cache) == ["n1"]
    assert "default/batch" in offer(cache, memory="1Gi", spec={"activeDeadlineSeconds": 9})


def test_an_odd_quantity_in_a_quota_means_what_it_does_to_kubernetes(cache):
    see_quota(cache, quota(memory="1e1002", gpus="1e4294967296"))
    assert offer(cache) == ["n1"]
    cache.see_pod("uid-a", live_pod(raw_pod("a", node="n1")))
    assert "allows 1 of requests.aliquot.dev/gpus; 1 is in use" in offer(cache)
    assert len(quota_text(list(map(quota_use, cache.placer.quotas.standings())))) == 3


@pytest.mark.parametrize(
    "text",
    [
        CUT_SHORT,
        '{"version":1,"slices":[]}',
        '{"version":1,"slices":[{"container":"a","uuid":"u","memoryMiB":1,"cardMiB":-1}]}',
    ],
)
def test_an_unreadable_booking_is_sold_again_neither_on_its_node_nor_in_its_quota(cache, text):
    see_quota(cache, quota(memory="99Gi"))
    broken = live_pod(raw_pod("a", node="n1", damaged={ASSIGNMENT_ANNOTATION: text}))
    assert broken.problem.startswith("pod default/a: annotation aliquot.dev/assignment: ")
    for remedy in (live_pod(raw_pod("a", node="n1")), None):
        cache.see_pod("uid-a", broken)
        assert "cannot count the pod with UID uid-a" in offer(cache)
        assert offer(cache, "other") == ["n2"]
        cache.see_pod("uid-a", remedy)
        assert offer(cache, nodes=["n1"]) == ["n1"]


def test_a_pod_with_an_unreadable_request_still_counts(cache):
    cache.see_pod("uid-a", live_pod(raw_pod("a", node="n1", damaged={REQUEST_ANNOTATION: "{"})))
    see_quota(cache, quota(memory="2Gi"))
    assert offer(cache) == ["n1"] and "1024 MiB is in use" in offer(cache, memory="2Gi")
    see_quota(cache, quota(nvidia=9))  # This counts what the pod wrote.
    assert "cannot count" in offer(cache)


@pytest.mark.parametrize(
    "text",
    [
        CUT_SHORT,
        '{"version":2}',
        pytest.param('{"version":1,"gpus":[],"x":' + "[" * 9999 + "]" * 9999 + "}", id="deep"),
        with_cards(CARD | {"offer": {"replicas": 0}}),
        with_cards(CARD | {"offer": {"replicas": 101, "mps": True}}),
        with_cards(CARD | {"unsoldMiB": -99999}),
        with_cards(CARD | {"reservedMiB": -1}),
        with_cards(CARD | {"reservedMiB": 24001}),
        with_cards(CARD | {"memoryMiB": 10**400}),
        with_cards(CARD, CARD),
        with_cards(*(CARD | {"uuid": uuid(n)} for n in range(513))),
    ],
    ids=range(11),
)
def test_an_unreadable_inventory_withholds_its_own_node_until_it_is_mended(cache, text):
    broken = live_node(raw_node("n1", text))
    cache.see_node("n1", broken)
    assert broken.problem.startswith("node n1: annotation aliquot.dev/inventory: ")
    assert offer(cache) == offer(cache, nvidia=1) == ["n2"]
    assert "annotation aliquot.dev/inventory" in offer(cache, nodes=["n1"])
    cache.see_node("n1", live_node(raw_node("n1")))
    assert offer(cache, nodes=["n1"]) == ["n1"]


NUMBERS = st.sampled_from([0, 1, 2, 100, 127, 1000, 24000, 1 << 24, -1, 1 << 63, 10**400])
SIZES = st.sampled_from([0, 1, 127, 24000, 1 << 24])
ODD_CARDS = st.fixed_dictionaries(
    {"uuid": st.uuids().map(str), "index": NUMBERS, "model": st.text(), "memoryMiB": SIZES},
    optional={
        "unsoldMiB": NUMBERS.map(abs),
        "numaNode": NUMBERS,
        "nvlinkPeers": st.lists(NUMBERS),
        "chip": st.tuples(NUMBERS, st.tuples(NUMBERS, NUMBERS)),
        "mig": st.fixed_dictionaries(
            {"profile": st.sampled_from(["", "0g.", "9g.1gb"]), "number": NUMBERS, "cardMiB": SIZES}
        ),
        "offer": st.fixed_dictionaries(
            {"replicas": st.sampled_from([1, 2, 100, 1000]), "mps": st.booleans()}
        ),
    },
)


@settings(deadline=None, derandomize=True)
@given(st.lists(ODD_CARDS, max_size=3), st.sampled_from(["pack", "binpack", "spread"]))
def test_no_inventory_that_is_accepted_troubles_placement_or_a_report(cards, policy):
    cache = Cache(Config(placement=policy), lambda: 0)
    nodes = [live_node(raw_node("odd", with_cards(*cards))), live_node(raw_node("n1"))]
    for node in nodes:
        cache.see_node(node.key, node)
    see_quota(cache, quota(nvidia=99, memory="1e1002"))
    for limits in ({"memory": "1Gi"}, {"nvidia": 1}, {"nvidia": 0.5}, {"gpumem_percent": 10}):
        assert isinstance(offer(cache, nodes=["odd", "n1"], **limits), list)
    offer(cache, nodes=["odd"], gpus=2)
    for shown in (nodes, nodes[:1]):
        report = bookings_report(shown, [], None, None)
        assert inspect_text(report, details=True) and cgpu_text(report, details=True)
    assert offers_text(offers_report(cache.ledger.nodes.values(), Config()))


@pytest.mark.parametrize("cpu", ["1e1002", "1e400", "10P"])
def test_a_pods_uncountable_cpu_is_left_out_as_the_scheduler_leaves_it_out(cpu):
    odd = raw_pod("odd", node="n1")
    odd["spec"]["containers"][0]["resources"]["requests"] = {"cpu": cpu, "memory": "1Gi"}
    assert live_pod(odd).host == Host(0, 1024)
    cluster = asyncio.run(read_cluster(Cluster(nodes=[raw_node("n1")], pods=[odd]), "own"))
    (note,) = cluster.skipped
    assert note.startswith("pod default/odd: its cpu is left out")
    waiting = raw_pod("waits")
    (group,) = Surveyor(cluster).survey(waiting, live_pod(waiting).info)["nodes"]
    assert group["reason"] == "there is room"


def test_reports_name_what_they_skip_and_show_the_rest():
    nodes = [raw_node("n1"), raw_node("n2", CUT_SHORT)]
    pods = [raw_pod("a", node="n1"), raw_pod("b", node="n2", damaged={ASSIGNMENT_ANNOTATION: ""})]
    quotas = [quota("bad", memory="lots"), quota(memory="4Gi", in_namespace="other")]
    api = Cluster(nodes=nodes, pods=pods, resourcequotas=quotas)
    cluster = asyncio.run(read_cluster(api, "own"))
    named = [note.partition(":")[0] for note in cluster.skipped]
    assert named == ["node n2", "pod default/b", "quota default/bad"]
    (shown,) = map(quota_use, Placer.of(cluster).quotas.standings())
    assert shown["hard"] == 4096
    report = bookings_report(list(map(live_node, nodes)), list(map(live_pod, pods)), None, None)
    assert report["skipped"] == cluster.skipped[:2]
    assert "1024 of 24000 MiB booked (4%)" in inspect_text(report, details=False)


def test_a_server_names_an_unreadable_object_once(caplog):
    broken = quota(memory="lots")
    informer = Informer(Cluster(resourcequotas=[broken]), QUOTAS, live_quota, lambda *_: None)
    asyncio.run(informer.sync())
    broken["spec"]["scopes"] = ["BestEffort"]
    asyncio.run(informer.sync())
    (message,) = caplog.messages
    assert message.startswith("quota default/gpus: spec.hard[requests.aliquot.dev/gpu-memory]: ")


@pytest.mark.parametrize(
    ("text", "remains"),
    [
        ('{"guard": "obs', Config()),
        pytest.param('{"x":' + "[" * 9999 + "]" * 9999 + "}", Config(), id="deep"),
        ('{"guard": "observe", "guardToleranceMiB": -1, "new": 1}', Config(guard="observe")),
    ],
)
def test_a_damaged_config_leaves_the_last_sound_one_or_else_what_can_be_read(text, remains):
    api = Cluster(text)
    following = RunningConfig(api, "own", None, lambda: None)

    def after(config):
        api.config_map["data"]["config.json"] = config
        asyncio.run(following.sync())
        return following.current

    assert after(text) == remains
    assert after('{"guardToleranceMiB": 7}') == after(text) == Config(guard_tolerance_mib=7)
    config, (note,) = asyncio.run(read_running_config(api, "own"))
    assert config == remains.exempting("own") and note.startswith(f"ConfigMap own/{CONFIG_MAP}: ")
    assert asyncio.run(read_installed_config(api, "own")) == config


def test_a_damaged_record_of_a_nodes_profile_is_named():
    node = Node({"metadata": {"name": "n1", "annotations": {RECORD: CUT_SHORT}}})
    with pytest.raises(FormatError, match=f"node n1: annotation {RECORD}: .*; remove"):
        Profiled.of(node)
