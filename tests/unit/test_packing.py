import pynvml
import pytest
from msgspec import structs

from aliquot.control.scheduler.cache import Cache
from aliquot.gpu import nvml
from aliquot.kube.objects import LiveNode, live_node, live_pod
from aliquot.model.config import Config
from aliquot.model.host import Host
from aliquot.model.inventory import Inventory
from aliquot.model.pod import LivePod
from aliquot.model.quota import PodInfo
from aliquot.placement.score import demand
from aliquot.placement.state.ledger import NodeInfo
from aliquot.tools.replay.replay import replay
from tests.support.builders import inventory, node, place, pod, rank, request
from tests.support.traces import small_trace


@pytest.fixture
def trace(tmp_path):
    return small_trace(tmp_path)


def live(name, wanted, host, on=""):
    return LivePod(name, "default", name, on, False, wanted, False, None, host=host)


def cache_of(**hosts):
    cache = Cache(Config(), lambda: 0.0)
    for name, host in hosts.items():
        cache.see_node(name, LiveNode(name, "", inventory(16000, 16000), host))
    return cache


def test_pack_allocates_more_than_best_fit_and_never_looks_ahead(trace):
    nodes, pods = trace
    packed = replay(nodes, pods, "pack")
    assert packed["allocatedPercent"] > replay(nodes, pods, "best-fit")["allocatedPercent"]
    early = replay(nodes, pods[:80], "pack")["placements"]
    assert packed["placements"][: len(early)] == early


@pytest.mark.parametrize("policy", ["pack", "binpack", "spread"])
def test_replay_places_pods_as_the_extender_does(trace, policy):
    nodes, pods = trace[0], [each for each in trace[1] if each.request]
    cache, placements = Cache(Config(placement=policy), lambda: 0.0), []
    left = {each.name: each.host for each in nodes}
    for each in nodes:
        cache.see_node(each.name, LiveNode(each.name, "", each.inventory, each.host))
    for each in pods:
        allowed = [name for name, host in left.items() if min(host.plus(each.host, -1)) >= 0]
        offer = cache.offer(live(each.name, each.request, each.host), allowed)
        if isinstance(offer, list):
            gpus = sorted(int(s.uuid[-1]) for s in cache.commit(each.name, offer[0]).slices)
            left[offer[0]] = left[offer[0]].plus(each.host, -1)
            placements.append({"pod": each.name, "node": offer[0], "gpus": gpus})
    assert replay(nodes, pods, policy)["placements"] == placements


def test_a_pod_goes_where_it_leaves_cpu_for_the_other_gpu():
    cache = cache_of(a=Host(16000, 99000), b=Host(16000, 99000))
    hungry = live("hungry", request(gpus=1), Host(8000, 0))
    for earlier in "xyz":
        cache.offer(hungry._replace(key=earlier), [])
    cache.see_pod("plain", live("plain", None, Host(7000, 0), on="a"))
    assert cache.offer(hungry, "ab") == ["b"]
    for uid in ("plain", "hungry"):
        cache.see_pod(uid, None)
    assert cache.offer(hungry._replace(key="next"), "ab") == ["a"]


def test_a_gap_that_the_slice_may_not_share_does_not_attract_it():
    nodes = [node(16000, 16000, name=name) for name in "ab"]
    place(nodes[0], request(memory="12000Mi", compute=50))
    place(nodes[1], request(memory="2000Mi"))
    assert rank(request(memory="4000Mi"), nodes, Config())[0].node == "b"


def test_cpu_and_memory_are_read_from_the_api():
    raw = pod(metadata={"uid": "u", "namespace": "default"}, cpu="1500m")
    assert live_pod(raw).host == Host(1500, 0)
    raw = {"metadata": {"name": "a"}, "status": {"allocatable": {"cpu": "2", "memory": "1Gi"}}}
    assert live_node(raw).host == Host(2000, 1024)


def test_demand_counts_each_pod_once_and_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(demand, "MOST_REMEMBERED", 2)
    seen, small, large = demand.Demand(), request(memory="1Gi"), request(memory="9Gi")
    for key, wanted in (("a", small), ("b", large), ("b", large), ("c", large)):
        seen.see(PodInfo(key, "default", wanted, host=Host(1, 2)))
    assert (seen.arrivals, seen.requests, seen.host_of_all_pods) == (3, {large: 2}, Host(2, 4))


def wired(name="n1", **links):
    """Each keyword lists one field's value for each of six cards."""
    gpus = (
        structs.replace(gpu, **{field: values[gpu.index] for field, values in links.items()})
        for gpu in inventory(*[16000] * 6).gpus
    )
    return NodeInfo(name, Inventory(gpus=tuple(gpus)))


def test_several_gpus_take_nvlink_then_a_switch_then_a_numa_node():
    cache = wired(
        nvlink_peers=[(), (), (), (), (5,), (4,)],
        switch_peers=[(), (3,), (), (1,), (), ()],
        numa_node=[0, 1, 0, 1, 1, 1],
    )
    chosen = [place(cache, request(gpus=2)).slices for _ in range(3)]
    assert [[int(s.uuid[4:12]) for s in each] for each in chosen] == [[4, 5], [1, 3], [0, 2]]


def test_several_gpus_prefer_the_node_with_nearer_cards():
    nodes = [node(16000, 16000, name="a"), wired("b", numa_node=[0] * 6)]
    assert rank(request(gpus=2), nodes, Config())[0].node == "b"
    assert rank(request(gpus=1), nodes, Config())[0].node == "a"


def test_links_are_read_from_nvml(monkeypatch):
    def ancestor(one, other):
        if other == 3:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return pynvml.NVML_TOPOLOGY_MULTIPLE if other == 2 else pynvml.NVML_TOPOLOGY_HOSTBRIDGE

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda number: number)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetP2PStatus", lambda _, other, __: int(other != 1))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTopologyCommonAncestor", ancestor)
    cards = [nvml.Card(number, "", "", 1, 0, False) for number in range(4)]
    linked = nvml.with_links(cards[0], cards)
    assert (linked.nvlink_peers, linked.switch_peers) == ((1,), (2,))
