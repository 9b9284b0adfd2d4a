"""The agent's part in resizing and growing, against `control`'s own."""

import fcntl
import shutil
import struct
from contextlib import closing

import pytest

from aliquot.agent.resize import grower, reports
from aliquot.agent.state.cleanup import is_running
from aliquot.enforce.limiter.slice_folder import USAGE_FILE, write_grant
from aliquot.kube.objects import live_pod
from aliquot.model import names, usage
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.grant import HEADROOM_MIB, GrantedGpu
from aliquot.model.growth import LEAST_SPARE_MIB, QUIET_SECONDS, ample_mib
from aliquot.model.quota import parse_quota
from aliquot.model.resize import Held, Obstacle
from tests.support.builders import quota, uuid
from tests.support.node import ElasticNode

GROWS = {names.GROW_TO_ANNOTATION: "8000Mi"}


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(reports, "RETRY_SECONDS", 0)
    with closing(ElasticNode(tmp_path, monkeypatch)) as node:
        yield node
        assert not node.card.killed


def limit(node, memory):
    parsed = parse_quota(quota(memory=memory))
    node.control.cache.see_quota(parsed.key, parsed)


def test_a_pod_that_uses_none_of_this_costs_no_write(node):
    node.start("plain"), node.start("may-grow", annotations=GROWS)
    node.settle(after=3600)
    assert not node.patches
    assert [node.live(name).grow_to_mib for name in ("plain", "may-grow")] == [0, 8000]


def test_memory_and_compute_come_into_force_and_are_reported(node):
    node.start("a", compute=20)
    node.wish("a", '{"main": {"memory": "6000Mi", "compute": 50}}')
    node.settle()
    assert (node.sizes("a"), node.live("a").compute_percent) == ((6000,) * 4, 50)
    assert node.in_force("a").containers == {"main": Held(generation=1, memory_mib=6000)}
    node.settle(after=60)
    assert len(node.patches) == 2


def test_the_limiter_rises_only_after_the_guard_and_the_driver(node):
    node.start("a")
    node.wish("a", "6000Mi")
    node.agent_step(), node.control_step(), node.agent_step(), node.agent_step()
    assert node.sizes("a") == (2000, 6000, 2000, 6000)
    node.driver.refuses_limits = True
    node.settle()
    node.start_container("a")
    assert (node.sizes("a")[0], node.in_force("a").containers["main"].generation) == (2000, 0)
    node.driver.refuses_limits = False
    node.settle(after=5)
    assert node.sizes("a") == (6000,) * 4


def test_a_grant_that_would_overbook_the_card_waits_for_the_room(node):
    node.start("a")
    stale = Assignment(slices=(Slice(container="main", uuid=uuid(0), memory_mib=7000),))
    node.state.prepare(node.pods["a"]._replace(key="stale"), stale, "main", "token", {})
    node.wish("a", "6000Mi")
    node.settle()
    assert node.sizes("a") == (2000, 2000, 2000, 6000)
    node.state.unprepare("stale")
    node.settle()
    assert node.sizes("a") == (6000,) * 4


def test_room_is_let_only_as_it_is_freed(node):
    node.start("a", "8000Mi")
    node.use("a", 1500)
    freed = node.use("a", 4500)
    node.wish("a", "2000Mi")
    node.settle()
    assert node.sizes("a") == (2000, 6000, 6000, 6000)
    node.card.end(freed)
    node.settle()
    assert node.sizes("a") == (2000,) * 4


def test_a_reading_from_before_the_shrink_lowers_nothing(node):
    node.start("a", "8000Mi")
    node.wish("a", "2000Mi")
    node.agent_step(), node.control_step(), node.guard_step()
    node.use("a", 7000)
    node.agent_step(), node.shrink_step(), node.shrink_step()
    assert node.sizes("a")[:2] == (2000, 8000)
    node.settle()
    assert node.sizes("a") == (2000, 7000, 7000, 7000)


def test_an_allocation_under_way_keeps_its_room_while_its_process_lives(node):
    node.start("a", "8000Mi")
    with open(node.folder_of("a") / USAGE_FILE, "r+b", buffering=0) as file:
        file.write(usage.HEADER.pack(usage.MAGIC, usage.VERSION, 1))
        file.seek(usage.slot_offset(0) + usage.SLOT_HEAD.size)
        file.write(usage.ACCOUNT.pack(0, 7000, *[0] * 8))
        lock = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, usage.slot_offset(0), 1, 0)
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, lock)
        node.wish("a", "2000Mi")
        node.settle()
        assert node.sizes("a") == (2000, *[7000 + HEADROOM_MIB] * 3)
    node.settle()
    assert node.sizes("a") == (2000,) * 4


def test_a_process_without_the_limiter_keeps_the_old_size_for_its_life(node):
    node.start("a", "8000Mi")
    pid = node.use("a", 500, has_limiter=False)
    node.wish("a", "2000Mi")
    node.settle()
    node.card.tasks[pid].mib = 7000
    node.settle()
    assert node.sizes("a") == (2000, 8000, 8000, 8000)
    node.card.end(pid)
    node.settle()
    assert node.sizes("a") == (2000,) * 4


@pytest.mark.parametrize("size", [6000, 1000])
@pytest.mark.parametrize("steps", range(1, 7))
def test_a_resize_goes_on_wherever_the_agent_is_restarted(node, size, steps):
    node.start("a")
    node.wish("a", f"{size}Mi")
    for step in ([node.agent_step, node.control_step, node.agent_step, node.guard_step] * 2)[
        :steps
    ]:
        step()
    node.restart()
    node.settle()
    assert node.sizes("a") == (size,) * 4


@pytest.mark.parametrize("size", [6000, 1000])
def test_after_a_restart_of_the_node_the_annotations_give_the_size(node, size):
    node.start("a", compute=20)
    node.wish("a", f'{{"main": {{"memory": "{size}Mi", "compute": 10}}}}')
    node.agent_step(), node.control_step()
    shutil.rmtree(node.run_folder)
    node.restart()
    node.start_container("a")
    assert node.live("a")[:2] == (size, 10)
    node.settle()
    assert (node.sizes("a"), node.in_force("a").containers["main"].generation) == ((size,) * 4, 1)


def test_a_record_that_was_damaged_in_a_shrink_ends_nobody(node):
    node.start("a", "8000Mi")
    node.use("a", 5000)
    node.wish("a", "2000Mi")
    node.agent_step(), node.control_step(), node.watch()
    (node.run_folder / "pods/a/assignment.json").write_text("{")
    node.restart()
    node.state.mend(node.pods)
    node.settle()
    assert node.sizes("a") == (2000, 5000, 5000, 5000)


def test_a_report_that_fails_is_sent_again(node):
    node.start("a")
    node.wish("a", "6000Mi")
    node.is_api_down = True
    node.settle()
    node.is_api_down = False
    node.settle()
    assert node.sizes("a") == (6000,) * 4


def test_an_older_limiter_is_refused_until_its_container_starts_anew(node):
    node.start("a")
    write_grant(node.folder_of("a"), (GrantedGpu(uuid(0), 2000),))
    node.wish("a", "6000Mi")
    node.settle()
    condition = live_pod(node.control.pods["a"]).elastic.granted("main").condition
    assert (condition.reason, node.sizes("a")) == (Obstacle.OLD_LIMITER, (2000,) * 4)
    node.state.limiter_files.forget_old_limiter("a", "main")
    node.start_container("a")
    node.settle()
    assert node.sizes("a") == (6000,) * 4


def test_a_container_runs_while_a_process_has_its_mounts(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(f"0::/k8s.io/{'a' * 64}\n")
    (tmp_path / "7/mountinfo").write_text("1 2 0:3 /aliquot/pods/u/containers/main/grant /x ro\n")
    found = [
        is_running(uid, name, tmp_path) for uid, name in (("u", "main"), ("u", "ma"), ("v", "main"))
    ]
    assert found == [True, False, False]


def test_an_ask_is_answered_once_the_slice_has_grown_by_little_more(node):
    node.start("a", annotations=GROWS)
    number = node.ask("a", 3000)
    node.agent_step(), node.control_step(), node.agent_step()
    assert (node.live("a").answered, node.live("a").memory_mib) == (0, 2000)
    node.settle()
    assert (node.live("a").answered, node.sizes("a")) == (number, (3000 + LEAST_SPARE_MIB,) * 4)


def test_one_ask_serves_all_that_wait_if_they_fit(node):
    node.start("a", annotations=GROWS)
    for needed, of_all, size in ((3000, 5000, 5064), (6000, 9000, 6064), (7990, 0, 8000)):
        node.ask("a", needed, of_all)
        node.settle()
        assert node.live("a").memory_mib == size


def test_small_steps_get_more_to_spare_the_more_room_there_is():
    def spare(room_mib, growers, step_mib=20):
        return ample_mib(2000, 2000 + step_mib, 8192, room_mib, growers) - 2000 - step_mib

    assert [spare(24000, 1), spare(24000, 1, 2000), spare(9000, 15), spare(2030, 1)] == [
        256,
        64,
        64,
        10,
    ]


def test_without_room_the_answer_is_no_and_costs_no_write_until_there_is_some(node):
    node.start("a", annotations=GROWS), node.start("b", "7000Mi")
    number = node.ask("a", 5000)
    node.agent_step()
    assert (node.live("a").answered, node.live("a").grow_to_mib, node.patches) == (number, 3000, [])
    node.end("b")
    node.agent_step()
    assert node.live("a").grow_to_mib == 8000


def test_near_its_quota_a_slice_gets_just_what_it_needs(node):
    node.start("a", annotations=GROWS)
    limit(node, "3010Mi")
    node.ask("a", 3000)
    node.settle()
    assert node.sizes("a") == (3000,) * 4


def test_a_refusal_by_control_holds_for_a_while(node):
    node.start("a", annotations=GROWS)
    limit(node, "2500Mi")
    number = node.ask("a", 3000)
    node.settle()
    assert (node.live("a").answered, node.live("a").grow_to_mib) == (number, 2999)
    limit(node, "9000Mi")
    node.settle(after=grower.REFUSED_SECONDS)
    assert (node.live("a").grow_to_mib, node.sizes("a")) == (8000, (2000,) * 4)
    node.ask("a", 3000)
    node.settle()
    assert node.live("a").memory_mib > 3000


@pytest.mark.parametrize("mib", [8001, 2**32 - 1])
def test_an_ask_beyond_grow_to_gets_nothing(node, mib):
    node.start("a", annotations=GROWS), node.start("plain")
    number = node.ask("a", mib)
    node.ask("plain", 3000)
    node.settle()
    assert (node.live("a").answered, node.sizes("a"), node.patches) == (number, (2000,) * 4, [])


@pytest.mark.parametrize("room", ["2000Mi", "9000Mi"], ids=["refused", "granted"])
def test_a_tenant_that_keeps_asking_causes_few_writes(node, room):
    node.start("a", annotations=GROWS)
    limit(node, room)
    for turn in range(200):
        node.ask("a", 8000 - turn if room == "2000Mi" else node.live("a").memory_mib + 1)
        node.now += 0.01
        node.agent_step(), node.guard_step(), node.control_step()
    asks = node.in_force("a").containers["main"].asked
    assert 1 < asks <= (grower.CREDIT_SECONDS + 2) / grower.ASK_SECONDS + 1
    assert len(node.patches) <= 2 * asks


def test_an_ask_that_is_with_control_outlasts_the_agent(node):
    node.start("a", annotations=GROWS)
    number = node.ask("a", 3000)
    node.agent_step(), node.watch()
    node.restart()
    node.settle()
    assert (node.live("a").answered, node.in_force("a").containers["main"].asked) == (number, 1)
    assert node.sizes("a") == (3064,) * 4


def test_a_slice_shrinks_back_once_its_use_has_stayed_lower_for_a_minute(node):
    node.start("a", annotations=GROWS)
    node.ask("a", 7000)
    node.settle()
    task = node.card.tasks[node.use("a", 7000)]

    def size_after(seconds, using):
        task.mib = using
        node.settle(after=1)
        node.settle(after=seconds)
        assert len(set(node.sizes("a"))) == 1
        return node.live("a").memory_mib

    assert size_after(QUIET_SECONDS, using=7000) == 7064
    assert size_after(QUIET_SECONDS - 5, using=4000) == 7064
    assert size_after(1, using=7000) == 7064
    assert size_after(QUIET_SECONDS, using=4000) == 4064
    node.card.problem = "NVML lists no processes for this card"
    assert size_after(QUIET_SECONDS, using=500) == 4064
    node.card.problem = ""
    assert size_after(QUIET_SECONDS, using=500) == 2000
