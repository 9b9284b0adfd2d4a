"""Admission and placement across trust domains. `test_changeover.py` has the node's part."""

import asyncio
from collections import defaultdict

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import structs

from aliquot.control.scheduler.extender import Extender
from aliquot.control.scheduler.nominations import RETRY_SECONDS
from aliquot.kube.objects import LiveNamespace, LiveNode
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.budget import parse_budget
from aliquot.model.cluster import Booking, Cluster
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.inventory import Inventory, Offer
from aliquot.model.names import REQUEST_ANNOTATION
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.model.trust import DOMAIN_LABEL, Unscrubbed
from aliquot.placement.filter.fit import overbooked_gpu
from aliquot.queries.bookings import bookings_report
from aliquot.queries.waiting import Surveyor
from aliquot.tools.inspect.text import inspect_text
from tests.support.builders import admitted, inventory, namespace, pod, request, time_slicing, uuid
from tests.support.planning import Planning, gpu_node, outcome
from tests.unit.test_preemption import World

DOMAIN_OF = {"red": "red", "pink": "red", "blue": "blue", "plain": "", "default": ""}
NAMESPACES = [namespace(name, trust_domain=domain) for name, domain in DOMAIN_OF.items() if domain]


def pod_in(where, name="tenant", **limits):
    return pod(name, metadata={"namespace": where}, **(limits or {"memory": "1Gi"}))


def held(domain, mib=1000, card=0):
    piece = Slice(container="main", uuid=uuid(card), memory_mib=mib)
    return Assignment(slices=(piece,), trust_domain=domain)


def waiting(name, where, domain=None, priority=0, **limits):
    wanted = request(**(limits or {"memory": "1000Mi"}))
    wanted = wanted.in_domain(DOMAIN_OF[where] if domain is None else domain)
    return LivePod(name, where, name, "", False, wanted, False, None, priority=priority)


def running(name, where, mib=1000, card=0, **fields):
    placed = {"node": "n1", "has_assignment": True, "assignment": held(DOMAIN_OF[where], mib, card)}
    return waiting(name, where)._replace(**placed, **fields)


class Tenants(World):
    def __init__(self, *pods, cards=1, **changes):
        super().__init__()
        plain = inventory(*[10000] * cards)
        gpus = tuple(structs.replace(gpu, **changes) for gpu in plain.gpus)
        self.cache.see_node("n1", LiveNode("n1", "", structs.replace(plain, gpus=gpus)))
        for name, domain in DOMAIN_OF.items():
            self.label(name, domain)
        for each in pods:
            self.see(each.key, each)

    def label(self, name, domain):
        self.cache.see_namespace(name, LiveNamespace(name, domain))

    def offer(self, pod):
        self.asking = self.see(pod.key, pod)
        return asyncio.run(self.preemptor.offer(pod, ["n1"]))


def test_the_domain_comes_from_the_namespace_and_nothing_that_a_tenant_writes():
    claims = {"labels": {DOMAIN_LABEL: "red"}, "annotations": {DOMAIN_LABEL: "red"}}
    manifest = pod(memory="1Gi", metadata=claims)
    assert admitted(manifest).request.trust_domain == ""
    assert admitted(manifest, namespace("b", trust_domain="blue")).request.trust_domain == "blue"

    forged = {REQUEST_ANNOTATION: encode(request(memory="1Gi").in_domain("red"))}
    with pytest.raises(RefusedError, match="only aliquot may set"):
        admitted(pod(memory="1Gi", metadata={"annotations": forged}))


def test_a_second_look_at_a_rewritten_pod_changes_nothing():
    once = admitted(pod(memory="1Gi"), NAMESPACES[0]).object
    assert admitted(once, NAMESPACES[0], first_look=False).object == once


def test_namespaces_share_a_card_only_within_a_domain(tmp_path):
    pods = Planning(tmp_path, [gpu_node(count=2)])(
        *NAMESPACES, *map(pod_in, ("plain", "red", "default", "pink", "blue"))
    )
    first, second = ("n1", (0, 1024)), ("n1", (1, 1024))
    assert list(map(outcome, pods)) == [first, second, first, second, "pending"]
    assert "only on cards that another trust domain is using" in pods[-1]["reason"]
    assert "red" not in pods[-1]["reason"]


def test_domains_meet_on_a_card_only_in_separate_mig_instances(tmp_path):
    plugin = time_slicing(2, flags={"migStrategy": "single"})
    node = gpu_node(mib=40960, model="A100", mig=["3g.20gb"] * 2, plugin=plugin)
    tenants = (pod_in(where, nvidia=1) for where in ("red", "blue", "pink", "plain"))
    pods = Planning(tmp_path, [node])(*NAMESPACES, *tenants)
    instances = [[piece["mig"]["instance"] for piece in each["slices"]] for each in pods]
    assert instances == [[0], [1], [0], []]


def test_an_mps_node_serves_one_domain_on_all_its_cards(tmp_path):
    node = gpu_node(count=2, plugin=time_slicing(2, method="mps"))
    tenants = (pod_in(where, nvidia=1) for where in ("red", "pink", "blue"))
    pods = Planning(tmp_path, [node])(*NAMESPACES, *tenants)
    assert [each["status"] for each in pods] == ["placed", "placed", "pending"]
    assert "an MPS node serves one at a time" in pods[2]["reason"]


def test_plan_says_when_a_label_comes_after_the_pods(tmp_path):
    planned = Planning(tmp_path, [gpu_node()])
    pods = planned(pod_in("red", "early"), *NAMESPACES, pod_in("red"), pod_in("plain"))
    assert [each["status"] for each in pods] == ["placed", "pending", "pending"]
    assert "namespace red changes its trust domain while it has pods" in planned.notes[0]


@pytest.mark.parametrize(
    ("metadata", "note"),
    [
        ({"labels": {"aliquot.dev/trust_domain": "a"}}, "names no trust domain"),
        ({"labels": {"aliquot.io/trust-domain": "a"}}, "names no trust domain"),
        ({"annotations": {DOMAIN_LABEL: "a"}}, "write the label"),
        ({"labels": {DOMAIN_LABEL: "team a"}}, "Kubernetes refuses the label value"),
        ({"labels": {DOMAIN_LABEL: "Team_a.1", "aliquot.dev/managed": "true"}}, None),
    ],
)
def test_plan_notices_a_slip_in_the_label(tmp_path, metadata, note):
    planned = Planning(tmp_path, [gpu_node()])
    planned(namespace("team") | {"metadata": {"name": "team", **metadata}})
    assert [note in each for each in planned.notes] == ([True] if note else [])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from(sorted(DOMAIN_OF)),
            st.sampled_from([{"memory": "3Gi"}, {"memory": "1Gi", "gpus": 2}, {"gpus": 1}]),
        ),
        max_size=14,
    ),
    st.sampled_from(["pack", "binpack", "spread"]),
)
def test_no_policy_mixes_domains_or_leaves_a_pod_out_needlessly(tmp_path, tenants, policy):
    nodes = [gpu_node(name, count=2) for name in ("n1", "n2")]
    manifests = (pod_in(where, f"p{n}", **limits) for n, (where, limits) in enumerate(tenants))
    domains = defaultdict(set)
    for each in Planning(tmp_path, nodes, placement=policy)(*NAMESPACES, *manifests):
        assert each["status"] == "placed" or len(domains) >= 2
        for piece in each["slices"]:
            domains[each["node"], piece["gpu"]].add(DOMAIN_OF[each["namespace"]])
    assert all(len(on_card) == 1 for on_card in domains.values())


def test_packing_prices_only_the_cards_that_a_domain_may_use():
    world = Tenants(running("tight", "red", mib=9000))
    world.cache.see_node("n2", LiveNode("n2", "", inventory(10000)))
    placer = world.cache.placer
    for where, can_use_n1 in (("pink", True), ("blue", False), ("plain", False)):
        pod = waiting(where, where).info
        column = placer.survey(pod).names.index("n1")
        assert (placer.packer.costs(pod)[column] < float("inf")) == can_use_n1


def test_a_card_opens_when_its_last_pod_has_gone():
    world = Tenants(running("a", "red"), running("b", "pink"))
    assert "another trust domain" in world.offer(waiting("next", "blue"))
    assert world.cache.pending_by_cause() == {("blue", "isolation"): 1}
    world.see("a", None)
    assert world.cache.take_pods_to_wake() == []
    world.see("b", None)
    assert [each.key for each in world.cache.take_pods_to_wake()] == ["next"]
    assert world.cache.commit("next", "n1").trust_domain == "blue"


def test_after_a_failed_scrub_a_card_serves_only_its_last_domain():
    world = Tenants(unscrubbed=Unscrubbed(domain="red", problem="it failed"))
    assert "its last scrub did not succeed" in world.offer(waiting("other", "plain"))
    assert world.offer(waiting("same", "pink")) == ["n1"]


def test_a_new_label_closes_its_pods_cards_to_both_domains_until_it_is_taken_back():
    world = Tenants(running("old", "red"))
    world.label("red", "blue")
    for where in ("pink", "blue"):
        assert "namespace changed its trust domain" in world.offer(waiting(where, where))
    world.label("red", "red")
    assert [each.key for each in world.cache.take_pods_to_wake()] == ["pink"]


def test_a_place_is_not_confirmed_under_a_label_that_has_just_changed():
    world = Tenants(running("neighbour", "pink"))
    assert world.offer(waiting("moved", "red")) == ["n1"]
    world.label("red", "blue")
    assert "has just changed" in world.cache.commit("moved", "n1")


@pytest.mark.parametrize(("in_request", "in_our_copy"), [("red", "blue"), ("blue", "red")])
def test_the_extender_asks_the_api_when_a_request_and_its_copy_disagree(in_request, in_our_copy):
    class Api:
        async def get(self, path):
            return namespace("red", trust_domain="blue")

    world = Tenants(running("neighbour", "pink"))
    world.label("red", in_our_copy)
    annotations = {REQUEST_ANNOTATION: encode(request(memory="1Gi").in_domain(in_request))}
    made = pod(metadata={"uid": "u", "namespace": "red", "annotations": annotations})

    async def ask():
        application = web.Application()
        application.add_routes(Extender(Api(), world.cache, world.preemptor).routes())
        async with TestClient(TestServer(application)) as http:
            answer = await http.post("/filter", json={"Pod": made, "NodeNames": ["n1"]})
            return await answer.json()

    assert "another trust domain" in asyncio.run(ask())["FailedAndUnresolvableNodes"]["n1"]


def test_preemption_empties_the_card_with_the_fewest_strangers_and_keeps_it():
    others = [running("a", "red"), running("b", "pink"), running("c", "plain", card=1)]
    world = Tenants(*others, cards=2)
    assert "room is kept" in world.offer(waiting("urgent", "blue", priority=9))
    assert world.evicted == ["c"]
    assert isinstance(world.offer(waiting("another", "default")), str)
    assert world.woken() == []
    world.see("c", None)
    assert world.woken() == ["urgent"]


def test_nobody_is_evicted_unless_every_stranger_can_be():
    world = Tenants(running("small", "red"), running("important", "pink", priority=9))
    world.offer(waiting("urgent", "blue", priority=9))
    assert world.evicted == []


def test_a_budget_counts_for_all_the_strangers_together():
    world = Tenants(running("a", "red"), running("b", "red"))
    budget = {"metadata": {"name": "b", "namespace": "red"}, "spec": {"selector": {}}}
    world.budgets = [parse_budget(budget | {"status": {"disruptionsAllowed": 1}})]
    assert "disruption budgets" in world.offer(waiting("urgent", "blue", priority=9))
    assert (world.evicted, world.woken(RETRY_SECONDS)) == ([], ["urgent"])


def test_on_an_mps_node_the_strangers_on_every_card_go():
    others = running("a", "red"), running("b", "red", card=1)
    world = Tenants(*others, cards=2, offer=Offer(replicas=4, mps=True))
    world.offer(waiting("urgent", "blue", priority=9, nvidia=1))
    assert sorted(world.evicted) == ["a", "b"]


def test_on_an_mps_node_a_stranger_goes_from_a_card_that_is_itself_too_small():
    world = Tenants(running("a", "red"), cards=2, offer=Offer(replicas=4, mps=True))
    small, large = world.cache.ledger.node("n1").gpus
    cards = Inventory(gpus=(structs.replace(small, memory_mib=400), large))
    world.cache.see_node("n1", LiveNode("n1", "", cards))
    world.offer(waiting("urgent", "blue", priority=9, nvidia=1))
    assert world.evicted == ["a"]


def test_a_stale_bind_beside_another_domain_counts_as_overbooking():
    cards = inventory(10000, 10000)
    assert overbooked_gpu(held("red"), [held("blue")], cards) == cards.gpus[0]
    assert overbooked_gpu(held("red"), [held("red"), held("blue", card=1)], cards) is None


def test_why_names_the_strangers_and_suggests_only_what_the_domain_could_have():
    pods = running("theirs", "red"), running("ours", "blue", mib=7000, card=1)
    bookings = [Booking(each.info, each.name, "n1", each.assignment) for each in pods]
    nodes = [Node("n1", {}, (), {}, inventory(10000, 10000))]
    labels = {"late": {DOMAIN_LABEL: "blue"}}
    surveyor = Surveyor(Cluster(Config(), nodes, (), bookings, (), labels))
    survey = surveyor.survey(pod(), waiting("p", "late", "red", memory="5000Mi").info)
    assert survey["nodes"][0]["blockedBy"] == ["red/theirs"]
    assert survey["fitsNow"] == ["aliquot.dev/gpu-memory: 3000Mi"]


def test_inspect_shows_each_cards_domain_and_the_pods_that_have_left_theirs():
    pods = [running("a", "red"), running("b", "plain", card=1), running("c", "default", card=2)]
    nodes = [LiveNode("n1", "", inventory(*[10000] * 4))]
    report = bookings_report(nodes, pods, None, None, {"plain": {DOMAIN_LABEL: "blue"}})
    domains = [gpu["trustDomain"] for gpu in report["nodes"][0]["gpus"]]
    assert domains == ["red", "(unlabelled) -> blue", "", None]
    lines = inspect_text(report, details=False)
    assert lines[1].endswith("trust domain red") and "trust" not in lines[3]
    assert lines[-1].startswith("plain/b: its namespace changed its trust domain")
