"""Which nodes waiting pods get, and the placeholders that ask for them."""

import asyncio
import copy
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from aliquot.control.pools.provisioner import Provisioner
from aliquot.kube.client import ApiError
from aliquot.kube.objects import live_node, live_pod, live_quota
from aliquot.model.config import Config
from aliquot.model.errors import FieldError
from aliquot.model.host import Host
from aliquot.model.names import SLICE_LABEL
from aliquot.model.podspec import REQUIRED
from aliquot.model.pools import HOSTNAME, PLACEHOLDER_LABEL, STARTUP_TAINT
from aliquot.model.validation import convert
from aliquot.tools.plan.report import plan_report
from tests.cluster.sandbox.paper import paper_node
from tests.support.builders import admitted, container, inventory, pod, quota, workload
from tests.support.control import Control, stored
from tests.support.planning import Planning, gpu_node
from tests.support.turns import in_gang

CARD_MIB = 24576
POOL = {"name": "a30", "labels": {"pool": "a30"}, "model": "A30", "memoryMiB": CARD_MIB}
POOL |= {"gpusPerNode": 2, "maxNodes": 10}
LARGE = {"name": "h100", "labels": {"pool": "h100"}, "model": "H100", "memoryMiB": 81559}
ZONE = "topology.kubernetes.io/zone"
REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
HOST = Host(32_000, 1 << 17)


class World(Control):
    """`control` with pools. The test plays the autoscaler too."""

    def __init__(self, *pools, **changes):
        self.raw_nodes, self.placeholders, self.others, self.told = {}, {}, {}, {}
        self.refused_pool, self.default_priority, self._made = None, 0, 0
        super().__init__(pools=convert({"pools": pools or [POOL | changes]}, Config).pools)

    def restart(self):
        super().restart()
        self.provisioner = Provisioner(self, "own", self.cache, self.nominations, self._clock)
        for uid, raw in self.pods.items():
            self.provisioner.see_pod(uid, live_pod(raw))

    def see(self, uid, pod):
        super().see(uid, pod)
        self.provisioner.see_pod(uid, pod)

    def arrive(self, name, pool="a30", mib=CARD_MIB, host=HOST, labels=None):
        self.raw_nodes[name] = paper_node(name, inventory(mib, mib), host)
        self.raw_nodes[name]["metadata"]["labels"] = {"pool": pool, **(labels or {})}
        self.add_node(name, inventory(mib, mib))
        self.cache.see_node(name, live_node(self.raw_nodes[name]))
        asyncio.run(self.provisioner.nodes.informer.sync())

    def leave(self, name):
        del self.raw_nodes[name]
        self.nodes.remove(name)
        self.cache.see_node(name, None)

    def wait(self, count=1, name="p", priority=0, **settings):
        for number in range(count):
            self._made += 1
            manifest = pod(f"{name}{number}", **copy.deepcopy(settings))
            raw = stored(manifest, priority, created_at=f"{self._made:06}") | {"status": REFUSED}
            self.pods[raw["metadata"]["uid"]] = raw
            self.see(raw["metadata"]["uid"], live_pod(raw))
        return self

    def place(self, name, node):
        asyncio.run(self.provisioner.before_bind(name, node))
        assert self.schedule(self.pods[name], [node]) == node

    def count(self, after=0):
        """How many cards each placeholder asks for."""

        async def once():
            await self.provisioner.nodes.informer.sync()
            await self.provisioner.unbound.sync()
            await self.provisioner.count_again()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self.now += after
        asyncio.run(once())
        return sorted(int(each["limits"]["nvidia.com/gpu"]) for each in self.asked("resources"))

    def asked(self, key):
        specs = (each["spec"] for each in self.placeholders.values())
        return [(spec | spec["containers"][0])[key] for spec in specs]

    def cpu(self):
        return sorted(each["requests"]["cpu"] for each in self.asked("resources"))

    def births(self):
        return {n: each["metadata"]["creationTimestamp"] for n, each in self.placeholders.items()}

    # The API server's part

    async def list(self, selection, keep):
        if selection.resource == "nodes":
            return list(map(keep, self.raw_nodes.values())), "1"
        if selection.resource != "pods":
            return await super().list(selection, keep)
        if not selection.labels:
            return [keep(raw) for raw in self.pods.values() if "nodeName" not in raw["spec"]], "1"
        pool = selection.labels.partition("=")[2]
        found = self.placeholders.values()
        return [keep(p) for p in found if pool in ("", pool_of(p))], "1"

    async def get(self, path):
        if "/configmaps/" in path:
            return {"metadata": {"uid": "release"}}
        if "/persistentvolume" in path or "/storageclasses/" in path:
            if (name := path.rpartition("/")[2]) not in self.others:
                raise ApiError(404, "not found")
            return self.others[name]
        return await super().get(path)

    async def create(self, resource, namespace, body):
        if resource == "events":
            self.told[body["involvedObject"]["name"]] = body["message"]
            return body
        if pool_of(body) == self.refused_pool:
            raise ApiError(403, "exceeded quota")
        assert body["metadata"]["name"] not in self.placeholders
        body["metadata"]["creationTimestamp"] = datetime.fromtimestamp(self.now, UTC).isoformat()
        self.placeholders[body["metadata"]["name"]] = body
        return body | {"spec": body["spec"] | {"priority": self.default_priority}}

    async def delete(self, path):
        del self.placeholders[path.rpartition("/")[2]]

    async def patch(self, path, patch):
        name = path.removesuffix("/status").rpartition("/")[2]
        if "status" in patch:
            self.placeholders[name] |= patch
        elif name in self.pods:
            self.pods[name]["metadata"]["labels"] = patch["metadata"]["labels"]


def pool_of(placeholder):
    return placeholder["metadata"]["labels"][PLACEHOLDER_LABEL]


def in_zone(*zones):
    wanted = {"key": ZONE, "operator": "In", "values": list(zones)}
    return {"nodeSelectorTerms": [{"matchExpressions": [wanted]}]}


@pytest.mark.parametrize(
    ("count", "limits", "cards"),
    [
        (10, {"memory": "5Gi"}, [1, 1, 1]),
        (3, {"memory": "13Gi"}, [1, 1, 1]),
        (5, {"nvidia": 0.25}, [1, 1]),
        (2, {"nvidia": 1}, [1, 1]),
        (3, {"memory": "12Gi", "gpus": 2}, [2, 2]),
        (3, {"memory": "1Gi", "compute": 40}, [1, 1]),
    ],
)
def test_an_empty_pool_is_asked_for_the_cards_that_the_pods_would_fill(count, limits, cards):
    world = World().wait(count, **limits)
    assert world.count() == cards
    assert set(world.told.values()) == {"a node of pool a30 has been asked for"}
    assert all(each["status"]["conditions"] for each in world.placeholders.values())


def test_replicas_of_nvidias_config_share_a_card():
    assert World(replicas=4).wait(5, nvidia=1).count() == [1, 1]


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"memory": "25Gi"}, "even an empty node could not take it"),
        ({"gpus": 3}, "even an empty node could not take it"),
        ({"memory": "1Gi", "cpu": 9}, "pool a30: too little cpu"),
        ({"memory": "1Gi", "spec": {"nodeSelector": {"pool": "b"}}}, "asks of pool"),
        ({"memory": "1Gi", "spec": {"nodeSelector": {"rack": "b"}}}, "asks of rack"),
        ({"memory": "1Gi", "spec": {"nodeSelector": {HOSTNAME: "n1"}}}, "tied to certain nodes"),
        (
            {"memory": "1Gi", "metadata": {"annotations": {"nvidia.com/use-gputype": "H100"}}},
            "no card matches",
        ),
        (
            {"memory": "1Gi", "spec": {"tolerations": [{"key": f"k{n}"} for n in range(33)]}},
            "this one has more",
        ),
        (
            {"memory": "1Gi", "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "x"}}]}},
            "its claim x has no volume",
        ),
    ],
)
def test_a_pod_that_no_new_node_would_help_gets_none_and_holds_up_no_other(settings, why):
    world = World(cpu=8, maxNodes=1).wait(**settings).wait(name="good", memory="1Gi")
    assert world.count() == [1]
    assert world.told["p0"].startswith("no node is asked for: ") and why in world.told["p0"]
    world.end("good0")
    assert world.count() == []


def test_a_pod_must_tolerate_the_pools_taints_but_for_the_startup_taint():
    taints = [
        {"key": key, "effect": "NoSchedule"} for key in ("nvidia.com/gpu", STARTUP_TAINT, "team")
    ]
    world = World(taints=taints).wait(memory="1Gi")
    assert world.count() == [] and "untolerated taint team" in world.told["p0"]
    toleration = {"key": "team", "operator": "Exists"}
    assert world.wait(name="q", memory="1Gi", spec={"tolerations": [toleration]}).count() == [1]
    assert toleration in world.asked("tolerations")[0]


def test_a_pod_that_is_gated_untried_or_leaving_gets_none():
    world = World().wait(name="gated", memory="1Gi", spec={"schedulingGates": [{"name": "q"}]})
    world.wait(name="untried", memory="1Gi").pods["untried0"]["status"] = {}
    world.wait(name="leaving", memory="1Gi")
    world.see("leaving0", live_pod(world.pods["leaving0"])._replace(ends_by=1.0))
    assert world.count() == []


def test_a_pod_that_preempts_gets_none():
    world = World()
    world.arrive("n1")
    for card in (0, 1):
        world.run(f"lesser{card}", "n1", card, CARD_MIB)
    world.wait(priority=10, memory="20Gi").ask(world.pods["p0"])
    assert len(world.evicted) == 1
    assert world.count() == [] and "room is being made" in world.told["p0"]


def test_nodes_are_asked_for_only_as_far_as_the_quota_goes():
    world = World().wait(10, memory="10Gi")
    world.cache.see_quota("default/gpus", live_quota(quota(memory="35Gi")))
    assert world.count() == [1, 1]
    assert Counter("quota" in text for text in world.told.values()) == {False: 3, True: 7}
    assert world.cache.placer.quotas.bookings_in("default") == []


def test_room_on_a_card_counts_and_a_nodes_sum_does_not():
    world = World()
    world.arrive("n1")
    for card in (0, 1):
        world.run(f"old{card}", "n1", card, 14 << 10)
    assert world.wait(2, name="small", memory="10Gi").count() == []
    assert world.wait(memory="16Gi").count() == [1]
    assert set(world.cache.ledger.node("n1").pods) == {"old0", "old1"}


def test_max_nodes_counts_the_nodes_in_use_and_the_more_important_pods_come_first():
    world = World(maxNodes=2)
    world.arrive("n1")
    for card in (0, 1):
        world.run(f"old{card}", "n1", card, CARD_MIB, priority=10)
    assert world.wait(3, gpus=2).wait(name="urgent", priority=5, gpus=2).count() == [2]
    assert "has been asked for" in world.told["urgent0"] and "maxNodes is 2" in world.told["p0"]


def test_a_pod_whose_node_never_comes_does_not_keep_the_last_place_under_max_nodes():
    world = World(maxNodes=1).wait(name="odd", gpus=2, spec={"nodeSelector": {ZONE: "nowhere"}})
    assert world.wait(gpus=1).count() == [2]
    assert world.count(after=901) == [1]


def test_a_gang_gets_all_its_nodes_at_once_or_none_and_holds_up_no_other_pod():
    world = World(maxNodes=3).wait(2, gpus=2, metadata=in_gang("train", 3))
    assert world.count() == [] and "only 2 of the 3 pods" in world.told["p0"]
    assert world.wait(name="last", gpus=2, metadata=in_gang("train", 3)).count() == [2, 2, 2]

    world = World(maxNodes=3).wait(4, gpus=2, metadata=in_gang("train", 4))
    assert world.wait(name="small", gpus=1).count() == [1]
    assert "its gang cannot start as a whole: pool a30: maxNodes is 3" in world.told["p0"]


def test_a_gang_counts_its_launcher_and_the_room_that_some_members_have():
    world, member = World(), {"metadata": in_gang("mpi", 4)}
    world.arrive("n1")
    world.run("old", "n1", 0, CARD_MIB)
    world.wait(name="launcher", cpu=1, **member).wait(3, gpus=1, **member)
    for after in (0, 30, 30):
        assert world.count(after) == [1, 1]


def test_a_gangs_first_node_is_kept_while_it_waits_for_the_others():
    world = World().wait(3, gpus=2, metadata=in_gang("train", 3))
    world.count()
    births = world.births()
    world.arrive("n1")
    for _ in range(4):
        assert world.count(after=120) == [2, 2, 2] and world.births() == births


def test_a_gang_behind_another_pod_is_answered_while_its_nodes_arrive():
    world = World().wait(name="ahead", memory="25Gi").wait(3, gpus=2, metadata=in_gang("train", 3))
    world.arrive("n1")
    for raw in list(world.pods.values()):
        world.ask(raw)
    world.arrive("n2")
    assert "3 members must start together" in world.ask(world.pods["p0"], ["n1"])


def test_room_that_is_kept_for_a_pod_does_not_charge_its_quota_twice():
    world = World()
    world.arrive("n1")
    for card in (0, 1):
        world.run(f"old{card}", "n1", card, 14 << 10)
    world.cache.see_quota("default/gpus", live_quota(quota(memory="16Gi")))
    world.wait(memory="16Gi", spec={"restartPolicy": "Never"}).ask(world.pods["p0"])
    world.woken(after=60)
    assert "kept-for-p0" in world.cache.placer.booked
    assert world.count() == [1] and "kept-for-p0" in world.cache.placer.booked


def test_the_first_pool_that_fits_is_asked_and_a_node_that_comes_anyway_is_filled():
    world = World(POOL, LARGE).wait(name="large", memory="40Gi").wait(3, memory="20Gi")
    world.count()
    assert Counter(map(pool_of, world.placeholders.values())) == {"h100": 1, "a30": 2}
    assert {"pool": "h100"} in world.asked("nodeSelector")


def test_a_placeholder_that_is_refused_holds_up_no_other_pool():
    world = World(POOL, LARGE).wait(memory="20Gi").wait(name="large", memory="70Gi")
    world.refused_pool = "a30"
    assert world.count() == [1] and "was refused" in world.told["p0"]


def test_a_placeholder_does_not_take_a_default_priority_that_an_autoscaler_passes_over():
    world = World().wait(memory="1Gi")
    world.default_priority = -11
    assert world.count() == [1] and world.asked("priorityClassName") == ["aliquot-system"]


def test_a_claim_that_waits_for_its_pod_is_no_obstacle_and_one_that_should_be_bound_is():
    world = World()
    for name, mode in (("late", "WaitForFirstConsumer"), ("early", "Immediate")):
        world.others[name] = {"spec": {"storageClassName": mode}}
        world.others[mode] = {"volumeBindingMode": mode}
        volumes = [{"persistentVolumeClaim": {"claimName": name}}]
        world.wait(name=name, gpus=1, spec={"volumes": volumes})
    assert world.count() == [1] and "has no volume" in world.told["early0"]


def test_a_placeholder_has_the_zones_of_its_pods_and_their_volumes_but_no_label_of_the_agents():
    world = World()
    world.others["data"] = {"spec": {"volumeName": "disk"}}
    world.others["disk"] = {"spec": {"nodeAffinity": {"required": in_zone("b")}}}
    volumes = [{"persistentVolumeClaim": {"claimName": "data"}}]
    world.wait(2, memory="1Gi", spec={"nodeSelector": {ZONE: "a", "nvidia.com/gpu.product": "A30"}})
    world.wait(name="stateful", memory="1Gi", spec={"volumes": volumes})
    assert world.wait(name="anywhere", memory="1Gi").count() == [1, 1]
    zones = [each["nodeAffinity"][REQUIRED] for each in world.asked("affinity")]
    assert [z["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] for z in zones] == [
        ("a",),
        ("b",),
    ]
    assert [len(z["nodeSelectorTerms"][0]["matchExpressions"]) for z in zones] == [1, 1]


def apart(topology):
    term = {"topologyKey": topology, "labelSelector": {"matchLabels": {"app": "web"}}}
    spec = {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    return {"spec": spec, "metadata": {"labels": {"app": "web"}}, "memory": "1Gi"}


def test_pods_that_keep_apart_get_a_card_or_a_node_each():
    assert World().wait(3, **apart("aliquot.dev/gpu")).count() == [1] * 3
    assert World().wait(3, **apart(HOSTNAME)).count() == [1] * 5
    port = container(memory="1Gi", extra={"ports": [{"hostPort": 29500}]})
    assert World().wait(2, spec={"containers": [port]}).count() == [1] * 3


def test_cpu_is_added_up_as_far_as_a_node_has_it():
    world = World(cpu=8, memory="32Gi").wait(4, memory="1Gi", cpu=3)
    assert world.count() == [1, 1] and world.cpu() == ["6000m", "6000m"]


def test_where_the_size_of_a_node_is_unknown_a_sum_that_brings_none_gives_way_to_one_pods():
    world = World().wait(name="huge", memory="1Gi", cpu=1000).wait(4, memory="1Gi", cpu=3)
    assert world.count() == [1] and world.cpu() == ["1012000m"]
    assert world.count(after=180) == [1] and world.cpu() == ["3000m"]
    births = world.births()
    world.count(after=500)
    assert world.births() == births
    world.arrive("n1", host=Host(8000, 1 << 15))
    assert world.count() == [1, 1] and "too little cpu" in world.told["huge0"]


def test_a_pod_that_the_real_cards_turn_out_too_small_for_orders_no_second_node():
    world = World().wait(memory="24000Mi")
    assert world.count() == [1]
    world.arrive("n1", mib=23034)
    assert world.count() == []
    world.leave("n1")
    assert world.count() == []


def test_a_placeholder_stays_while_the_pods_that_it_stands_for_come_and_go():
    world, rolls = World(), random.Random(22)
    world.wait(name="round0-", memory="1Gi", cpu=1).count()
    births = world.births()
    for turn in range(1, 9):
        world.end(f"round{turn - 1}-0")
        world.wait(name=f"round{turn}-", memory=f"{turn}Gi", cpu=rolls.randint(1, 8))
        assert world.count(after=20) == [1] and world.births() == births


def test_the_oldest_placeholders_stay_when_fewer_are_needed_and_through_a_restart():
    world = World().wait(gpus=1)
    world.count()
    births = world.births()
    assert world.wait(2, name="later", gpus=1).count(after=20) == [1, 1, 1]
    next(iter(world.placeholders.values())).pop("status")
    world.end("p0")
    world.end("later0")
    world.restart()
    assert world.count() == [1] and world.births() == births
    assert all("status" in each for each in world.placeholders.values())


def test_placeholders_stay_for_an_empty_node_go_before_its_first_bind_and_are_counted_again():
    world = World().wait(10, memory="5Gi")
    assert world.count() == [1, 1, 1]
    world.arrive("n1")
    assert world.count() == [1, 1, 1]
    asyncio.run(world.provisioner.before_bind("p0", "n1"))
    assert world.placeholders == {}
    assert world.count() == [1]
    births = world.births()
    for number in range(8):
        world.place(f"p{number}", "n1")
        assert world.count(after=1) == [1] and world.births() == births


def test_a_count_from_before_a_bind_makes_no_placeholder_after_it():
    world = World().wait(10, memory="5Gi")
    world.arrive("n1")
    read_owner = world.get

    async def bind_meanwhile(path):
        await world.provisioner.before_bind("p0", "n1")
        return await read_owner(path)

    world.get = bind_meanwhile
    assert world.count() == []


def test_short_pods_on_one_node_do_not_keep_the_placeholders_young():
    world = World().wait(9, gpus=2)
    world.arrive("n1")
    world.place("p0", "n1")
    world.count(after=1)
    oldest = min(world.births().values())
    for number in range(1, 5):
        world.end(f"p{number - 1}")
        assert len(world.count(after=20)) == 9 - number
        world.place(f"p{number}", "n1")
        assert len(world.placeholders) == 8 - number
        assert min(world.births().values()) == oldest


def test_a_pod_that_leaves_room_unused_gets_a_node_but_does_not_keep_an_empty_one():
    world = World()
    world.arrive("n1")
    world.run("old", "n1", 0, 1024)
    assert world.wait(memory="1Gi").count() == []
    world.count(after=20)
    assert world.count() == [1]
    assert world.count(after=600) == [1]
    world.arrive("n2")
    assert world.count() == world.count(after=120) == [1]
    assert world.count() == [] and "did not put the pod on an empty node" in world.told["p0"]


def test_a_slice_from_before_the_label_gets_it():
    world = World().wait(memory="1Gi")
    world.pods["p0"]["metadata"]["labels"] = {}
    world.arrive("n1")
    world.place("p0", "n1")
    world.count()
    assert world.pods["p0"]["metadata"]["labels"] == {SLICE_LABEL: "true"}


def test_a_daemon_sets_slice_leaves_a_node_empty_and_takes_room_on_each_new_one():
    world = World().wait(name="daemon", memory="1Gi")
    world.pods["daemon0"]["metadata"]["labels"] = {"pod-template-generation": "1"}
    world.see("daemon0", live_pod(world.pods["daemon0"]))
    world.arrive("n1")
    assert world.wait(3, gpus=1).count() == [1] * 3
    world.place("daemon0", "n1")
    assert len(world.placeholders) == 3
    assert world.count() == [1] * 5
    assert SLICE_LABEL not in world.pods["daemon0"]["metadata"]["labels"]


@pytest.mark.parametrize("policy", ["pack", "binpack", "spread"])
def test_placement_fills_fixed_nodes_and_then_a_pools_nodes_that_are_in_use(tmp_path, policy):
    in_pool = (gpu_node(name, CARD_MIB, "A30", labels=POOL["labels"], count=2) for name in "ab")
    nodes = [*in_pool, gpu_node("fixed", 2 * CARD_MIB)]
    planning = Planning(tmp_path, nodes, pools=[POOL], placement=policy)
    pods = planning(workload("Deployment", pod(memory="12Gi"), replicas=9))
    assert [each["node"] for each in pods] == ["fixed"] * 4 + ["a"] * 4 + ["b"]


def test_plan_says_which_nodes_would_be_added(tmp_path):
    full = gpu_node("n1", CARD_MIB, "A30", labels=POOL["labels"], count=2)
    for nodes, added in (([], 3), ([full], 2)):
        planning = Planning(tmp_path, nodes, pools=[POOL, LARGE | {"maxNodes": 0}])
        many = workload("Deployment", pod(memory="5Gi"), replicas=17)
        *_, last, large = planning(many, pod("large", memory="40Gi"))
        assert plan_report(planning.plan)["newNodes"] == [{"pool": "a30", "count": added}]
        assert last["reason"].endswith("a node of pool a30 would be asked for")
        assert "pool h100: maxNodes is 0" in large["reason"]
        assert "waiting will not help" not in large["reason"] + str(large["warnings"])


@pytest.mark.parametrize(("most", "added"), [(3, [{"pool": "a30", "count": 2}]), (2, [])])
def test_plan_adds_what_a_gang_lacks_or_nothing(tmp_path, most, added):
    empty = gpu_node("n1", CARD_MIB, "A30", labels=POOL["labels"], count=2)
    planning = Planning(tmp_path, [empty], pools=[POOL | {"maxNodes": most}])
    planning(*(pod(f"p{n}", gpus=2, metadata=in_gang("train", 3)) for n in range(3)))
    assert plan_report(planning.plan)["newNodes"] == added


def test_slices_tolerate_the_taint_of_pools():
    pools = convert({"pools": [POOL]}, Config).pools
    tolerations = admitted(pod(memory="1Gi"), pools=pools).object["spec"]["tolerations"]
    assert {"key": "aliquot.dev/pool", "operator": "Exists"} in tolerations


@pytest.mark.parametrize(
    ("pools", "message"),
    [
        ([POOL, POOL], "two pools have the name a30"),
        ([POOL | {"labels": {}}], r"pools\[0\]: its labels are empty"),
        ([POOL | {"labels": {"model": "NVIDIA A30"}}], "no node can have the label"),
        ([POOL | {"labels": {"a/b/c": "d"}}], "no node can have the label 'a/b/c=d'"),
        ([POOL, POOL | {"name": "spot"}], "pool spot would all count for pool a30"),
        ([POOL | {"memory": 65536}], "give it a unit"),
        ([POOL | {"cpu": "many"}], "'many' is not a Kubernetes quantity"),
        ([POOL | {"maxnodes": 1}], "did you mean maxNodes"),
        ([POOL | {"name": "A 30"}], r"pools\[0\].name"),
        ([POOL | {"labels": {"gpu": True}}], "put it in quotes"),
    ],
)
def test_a_mistake_in_a_pool_is_named(pools, message):
    with pytest.raises(FieldError, match=message):
        convert({"pools": pools}, Config)
