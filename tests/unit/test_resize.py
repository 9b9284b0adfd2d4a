"""`control`'s part in resizing, growing and reclaiming. The test plays the agent."""

import asyncio

import pytest

from aliquot.admission.elastic import refuse_bad_wish
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_pod
from aliquot.model import names
from aliquot.model.budget import parse_budget
from aliquot.model.codec import encode
from aliquot.model.conditions import Condition
from aliquot.model.duration import duration_text, parse_seconds
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.inventory import Gpu, Inventory, Offer
from aliquot.model.quota import parse_quota
from aliquot.model.resize import RESIZE_REFUSED, Held, InForce, Obstacle, Size
from aliquot.queries.resizing import unfinished_resizes
from tests.support.builders import OPT_OUT, admitted, container, inventory, namespace, pod, quota
from tests.support.control import Control, stored

GROWS = {"annotations": {names.GROW_TO_ANNOTATION: "8Gi"}}
GIVES_WAY = {"annotations": {names.RECLAIM_AFTER_ANNOTATION: "2h"}}


class World(Control):
    def __init__(self, *sizes, **config):
        super().__init__({"n1": inventory(*sizes)}, **config)

    def start(self, name, *containers, priority=0, **settings):
        assert self.schedule(stored(pod(name, *containers, **settings), priority)) == "n1"

    def limit(self, **hard):
        parsed = parse_quota(quota(**hard))
        self.cache.see_quota(parsed.key, parsed)

    def granted(self, name, container="main"):
        return live_pod(self.pods[name]).elastic.granted(container)

    def settle(self, after=0):
        self.now += after
        self.patched = []
        asyncio.run(self.resizer.settle())
        asyncio.run(self.resizer.settle())
        return self.patched

    def report(self, name, idle=False, **held):
        containers = {"main": Held(**held)} if held else {}
        text = encode(InForce(containers=containers, is_idle=idle))
        self.change(name, {names.IN_FORCE_ANNOTATION: text})
        return self.settle()

    def wish(self, name, text):
        self.change(name, {names.RESIZE_ANNOTATION: text})
        if not live_pod(self.pods[name]).elastic.in_force.containers:
            return self.report(name, memory_mib=self.granted(name).size.memory_mib)
        return self.settle()

    def free(self):
        node = self.cache.ledger.node("n1")
        return [node.free_mib(gpu) for gpu in node.gpus]


def test_growth_is_booked_and_granted_and_undone_with_the_wish():
    world = World(10000)
    world.start("a", memory="2000Mi", compute=20)
    assert world.wish("a", '{"main": {"memory": "6000Mi", "compute": 50}}') == ["a"]
    granted = world.granted("a")
    assert granted.size == granted.booked == Size(memory_mib=6000, compute_percent=50)
    assert world.free() == [4000]
    assert world.schedule(stored(pod("b", memory="1Gi", compute=60))) is None
    world.wish("a", None)
    assert world.granted("a").size == Size(memory_mib=2000, compute_percent=20)


def test_nothing_changes_until_the_agent_has_vouched_for_the_container():
    world = World(10000)
    world.start("a", memory="2000Mi")
    world.change("a", {names.RESIZE_ANNOTATION: "6000Mi"})
    assert (world.settle(), world.free()) == ([], [8000])
    refusal = Condition(type=RESIZE_REFUSED, reason=Obstacle.OLD_LIMITER, message="too old")
    world.report("a", memory_mib=2000, refusal=refusal)
    assert (world.granted("a").condition, world.free()) == (refusal, [8000])
    world.report("a", memory_mib=2000)
    assert (world.granted("a").condition, world.free()) == (None, [4000])


def test_a_shrink_lets_the_room_only_as_it_is_freed():
    world = World(10000)
    world.start("a", memory="8000Mi")
    assert world.schedule(stored(pod("waits", memory="6000Mi"))) is None
    world.wish("a", "1000Mi")
    assert (world.granted("a").size.memory_mib, world.free()) == (1000, [2000])
    world.report("a", generation=0, memory_mib=1000)  # about the size before
    assert world.free() == [2000]
    world.report("a", generation=1, memory_mib=5000)
    assert (world.free(), world.woken()) == ([4000], [])  # The rest is kept for the pod that waits.
    world.report("a", generation=1, memory_mib=1000)
    assert (world.free(), world.woken()) == ([4000], ["waits"])


def test_no_resize_takes_room_that_is_kept():
    world = World(10000)
    world.start("a", memory="5000Mi")
    assert world.schedule(stored(pod("waits", memory="8000Mi"))) is None
    world.wish("a", "7000Mi")
    world.wish("a", "7001Mi")
    assert world.granted("a").size.memory_mib == 7000
    world.end("waits")
    world.wish("a", "7001Mi")
    assert world.granted("a").size.memory_mib == 7001


def test_a_wish_without_room_waits_and_the_more_important_goes_first():
    world = World(10000)
    for name, priority in (("old", 0), ("urgent", 5), ("large", 0)):
        world.start(name, memory="6000Mi" if name == "large" else "2000Mi", priority=priority)
    for name in ("old", "urgent"):
        world.wish(name, "7000Mi")
        assert world.granted(name).condition.reason == Obstacle.NO_ROOM
    assert world.settle(after=60) == []
    world.end("large")
    assert world.settle() == ["urgent"]
    assert [world.granted(n).size.memory_mib for n in ("old", "urgent")] == [2000, 7000]


def test_a_quota_is_charged_only_what_a_resize_adds():
    world = World(10000, 10000)
    world.start("a", memory="2000Mi", compute=10)
    world.start("b", memory="2000Mi", compute=10)
    world.limit(memory="5000Mi")
    world.wish("a", "3001Mi")
    assert "this pod takes 1001 MiB more" in world.granted("a").condition.message
    world.end("b")
    assert world.settle() == ["a"] and world.granted("a").condition is None
    world.limit(memory="1000Mi")
    world.wish("a", '{"main": {"memory": "3001Mi", "compute": 90}}')
    assert world.granted("a").size.compute_percent == 90


@pytest.mark.parametrize(("wish", "is_granted"), [("5000Mi", True), ("5001Mi", False)])
def test_a_replica_that_grows_counts_as_more_replicas(wish, is_granted):
    offer = Offer(resource="nvidia.com/gpu", replicas=4)
    card = Gpu(uuid="GPU-0", index=0, model="A30", memory_mib=10000, offer=offer)
    world = World()
    world.add_node("n1", Inventory(gpus=(card,)))
    world.start("a", nvidia=1)
    world.limit(nvidia=2)
    world.wish("a", wish)
    assert (world.granted("a").condition is None) == is_granted


@pytest.mark.parametrize("may_mix", [False, True])
def test_a_first_share_minds_the_neighbours_without_one(may_mix):
    world = World(10000, mix_isolation_modes=may_mix)
    world.start("a", memory="1Gi")
    world.start("b", memory="1Gi")
    world.wish("a", '{"main": {"compute": 30}}')
    assert world.granted("a").size.compute_percent == (30 if may_mix else None)


def test_a_slice_grows_by_itself_up_to_its_limit_and_back_to_its_request():
    world = World(24000)
    world.start("a", memory="1Gi", metadata=GROWS)
    world.report("a", memory_mib=1024, wants_mib=3072, asked=1)
    assert (world.granted("a").size.memory_mib, world.granted("a").answered) == (3072, 1)
    world.report("a", generation=1, memory_mib=3072, wants_mib=20000, asked=2)
    assert world.granted("a").size.memory_mib == 8192
    world.report("a", generation=2, memory_mib=8192, wants_mib=500, asked=2)
    world.report("a", generation=3, memory_mib=1024, wants_mib=500, asked=2)
    assert world.free() == [24000 - 1024]


def test_a_pod_without_grow_to_does_not_grow_whatever_is_reported():
    world = World(24000)
    world.start("a", memory="1Gi")
    world.report("a", memory_mib=20000, wants_mib=3072, asked=1)
    assert world.free() == [24000 - 1024]


def test_growth_that_was_turned_down_is_not_booked_later():
    world = World(4000)
    world.start("a", memory="1Gi", metadata=GROWS)
    world.start("b", memory="2Gi")
    world.report("a", memory_mib=1024, wants_mib=3072, asked=1)
    assert (world.granted("a").size.memory_mib, world.granted("a").answered) == (1024, 1)
    world.end("b")
    assert world.report("a", memory_mib=1024, wants_mib=3072, asked=1) == []


@pytest.mark.parametrize("priority", [0, 9], ids=["woken", "nominated"])
def test_growth_leaves_the_room_that_is_kept_for_a_waiting_pod(priority):
    world = World(10000)
    world.start("a", memory="1000Mi", metadata=GROWS, priority=9)
    world.start("b", memory="8000Mi")
    assert world.schedule(stored(pod("waits", memory="8000Mi"), priority)) is None
    world.end("b")
    assert world.woken() == ["waits"]
    world.report("a", memory_mib=1000, wants_mib=2001, asked=1)
    assert world.granted("a").size.memory_mib == 1000
    world.report("a", memory_mib=1000, wants_mib=2000, asked=2)
    assert world.granted("a").size.memory_mib == 2000
    assert world.schedule(world.pods["waits"]) == "n1"


def test_slices_that_may_grow_are_spread():
    world = World(24000, 24000)
    world.add_node("n2", inventory(24000, 24000))
    for number in range(60):
        assert world.schedule(stored(pod(f"p{number}", memory="1Gi", metadata=GROWS)))
    nodes = world.cache.ledger.nodes.values()
    assert [node.load(gpu).memory_mib for node in nodes for gpu in node.gpus] == [15 << 10] * 4


@pytest.mark.parametrize(("status", "booked"), [(0, 6000), (409, 6000), (403, 2000)])
def test_a_write_in_doubt_stays_booked_and_a_refused_one_does_not(status, booked):
    world = World(10000)
    world.start("a", memory="2000Mi")

    async def fail(path, patch):
        raise ApiError(status, "no")

    world.patch = fail
    world.wish("a", "6000Mi")
    assert world.free() == [10000 - booked]
    del world.patch
    if status == 409:
        world.change("a", {"note": "the version that overtook it"})
    assert (world.settle(after=5), world.free()) == (["a"], [4000])


def test_the_reports_follow_a_resize_through_its_states():
    world = World(10000)
    world.start("a", memory="6000Mi")
    world.start("b", memory="2000Mi")

    def state():
        return [
            (each["state"], each["reason"])
            for each in unfinished_resizes(live_pod(world.pods["a"]))
        ]

    world.change("a", {names.RESIZE_ANNOTATION: "9000Mi"})
    assert state() == [("unanswered", None)]
    world.report("a", memory_mib=6000)
    assert state() == [("waiting", "NoRoom")]
    world.wish("a", "1000Mi")
    assert state() == [("unanswered", None)]
    world.report("a", generation=1, memory_mib=3000)
    assert state() == [("shrinking", None)]
    world.report("a", generation=1, memory_mib=1000)
    assert state() == []


def test_sizes_that_cannot_be_read_close_the_node():
    world = World(10000)
    world.start("a", memory="2000Mi")
    world.change("a", {names.RESIZED_ANNOTATION: "{"})
    assert names.RESIZED_ANNOTATION in live_pod(world.pods["a"]).problem
    assert world.schedule(stored(pod("b", memory="1Gi"))) is None


@pytest.mark.parametrize(
    ("containers", "wish", "words"),
    [
        ([container(memory="1Gi")], "8GB", "write 8Gi"),
        ([container(memory="1Gi")], "4096", "write 4096Mi"),
        ([container(memory="1Gi")], "1Mi", "under the smallest slice"),
        ([container(memory="1Gi")], "11Gi", "a card of 10000 MiB"),
        ([container(memory="1Gi")], '{"mian": {}}', "did you mean main"),
        ([container(memory="1Gi")], '{"main": {"compute": 101}}', "<= 100"),
        ([container(memory="1Gi")], '{"main": {"mem": "1Gi"}}', "unknown field `mem`"),
        ([container(memory="1Gi")], "{" * 20000, "at most 16384 characters"),
        ([container("a", memory="1Gi"), container("b", memory="1Gi")], "2Gi", "several"),
        ([container(gpus=1)], "2Gi", "a whole card"),
        ([container(extra=OPT_OUT, memory="1Gi")], "2Gi", "not enforced"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_wish_is_refused_and_changes_nothing(containers, wish, words):
    world, lenient = World(10000), namespace("default", allow_unenforced="true")
    made = admitted(pod("a", *containers), lenient).object
    made["metadata"] |= {"uid": "a", "namespace": "default", "resourceVersion": "1"}
    assert world.schedule(made)
    old, free = dict(made["metadata"]["annotations"]), world.free()
    with pytest.raises(RefusedError, match=words):
        refuse_bad_wish(old | {names.RESIZE_ANNOTATION: wish}, old)
    world.change("a", {names.RESIZE_ANNOTATION: wish})
    assert (world.report("a", memory_mib=1024), world.free()) == ([], free)


@pytest.mark.parametrize("key", names.RESIZING_ANNOTATIONS)
def test_a_new_pod_cannot_come_resized(key):
    with pytest.raises(RefusedError, match="only a running pod"):
        admitted(pod(memory="1Gi", metadata={"annotations": {key: "8Gi"}}))


def test_a_namespace_sets_the_default_and_the_most():
    class_ = namespace("class", grow_to="4Gi", reclaim_after="1h")
    plain = admitted(pod(memory="1Gi"), class_).request
    assert (plain.grow_to_mib, plain.reclaim_after_seconds) == (4096, 3600)
    whole = admitted(pod(gpus=1), class_)
    assert (whole.request.grow_to_mib, whole.warnings) == (None, ())
    for metadata in (GROWS, GIVES_WAY):
        with pytest.raises(RefusedError, match="namespace class allows at most"):
            admitted(pod(memory="1Gi", metadata=metadata), class_)
    fixed = admitted(
        pod(memory="1Gi", metadata={"annotations": {names.GROW_TO_ANNOTATION: "0"}}), class_
    )
    assert (fixed.request.grow_to_mib, fixed.warnings) == (None, ())
    assert "has no effect" in admitted(pod(memory="8Gi", metadata=GROWS)).warnings[0]


def test_lengths_of_time():
    assert [parse_seconds(text) for text in ("90s", "1h30m", "1.5h", "2d")] == [
        90,
        5400,
        5400,
        172800,
    ]
    assert duration_text(5400) == "1h30m"
    for text in ("", "0s", "30", "1 hour", "-1h", "30m1h"):
        with pytest.raises(BadInputError):
            parse_seconds(text)


def idle_beside_busy():
    world = World(10000)
    world.start("idle", memory="4000Mi", metadata=GIVES_WAY | {"labels": {"a": "b"}}, priority=9)
    world.start("busy", memory="4000Mi", metadata=GIVES_WAY)
    return world


@pytest.mark.parametrize("policy", ["PreemptLowerPriority", "Never"])
def test_an_idle_pod_is_evicted_only_for_a_pod_that_then_fits(policy):
    world, spec = idle_beside_busy(), {"preemptionPolicy": policy}
    large = stored(pod("large", memory="7000Mi", spec=spec))
    small = stored(pod("small", memory="6000Mi", spec=spec))
    assert (world.schedule(small), world.schedule(large), world.woken()) == (None, None, [])
    world.report("idle", idle=True)
    assert (world.woken(), world.evicted) == (["small"], [])
    assert (world.schedule(large), world.evicted) == (None, [])
    assert (world.schedule(small), world.evicted) == (None, ["idle"])
    assert world.woken(after=5) == []
    world.end("idle")
    assert world.woken() == ["small"] and world.schedule(small) == "n1"


def test_idle_pods_go_before_a_less_important_one_that_works():
    world = World(10000)
    world.start("busy", memory="6000Mi")
    for name in ("x", "y"):
        world.start(name, memory="2000Mi", metadata=GIVES_WAY)
        world.report(name, idle=True)
    world.schedule(stored(pod("urgent", memory="4000Mi"), priority=5))
    assert sorted(world.evicted) == ["x", "y"]


def test_a_budget_a_return_to_work_or_no_consent_protects_a_pod():
    world, waits = idle_beside_busy(), stored(pod("waits", memory="6000Mi"))
    world.report("idle", idle=True)
    budget = {"metadata": {"namespace": "default", "name": "b", "generation": 1}}
    budget |= {"spec": {"selector": {}}, "status": {"disruptionsAllowed": 0}}
    world.budgets = [parse_budget(budget)]
    assert "disruption budgets" in world.ask(waits)
    world.budgets = []
    world.report("idle", idle=False)
    world.end("waits")
    world.start("other", memory="2000Mi")
    world.report("other", idle=True)
    world.ask(waits)
    world.ask(stored(pod("tiny", memory="1Gi")))
    assert world.evicted == []
