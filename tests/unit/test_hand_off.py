"""From a seat to a container's files, and what the agent does with a damaged record."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.agent.devices import cdi
from aliquot.agent.kubelet import api as plugin_api
from aliquot.agent.kubelet import handoff
from aliquot.agent.kubelet.checkpoint import FILE_NAME
from aliquot.agent.kubelet.handoff import HandOff, may_be_starting
from aliquot.agent.kubelet.plugin import DevicePlugin
from aliquot.agent.monitor.guard_thread import CardStatus
from aliquot.agent.publish.inventory import Devices, build_inventory
from aliquot.agent.state.cleanup import list_and_unprepare
from aliquot.agent.state.node_state import ConflictError
from aliquot.enforce.limiter import slice_folder
from aliquot.enforce.limiter.slice_folder import read_refusals
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.errors import UnavailableError
from aliquot.model.grant import HAS_LIVE_PAGE, GrantedGpu, decode_grant
from aliquot.model.names import SEAT
from aliquot.model.pod import LivePod
from aliquot.model.request import Request
from tests.support.agent import Agent, in_a_loop
from tests.support.builders import uuid


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(handoff, "SPEC_PICKUP_SECONDS", 0)


class Node(Agent):
    """A pod's name is also its UID and its seat."""

    def __init__(self, folder):
        self.entries = {}
        super().__init__(folder)

    def restart(self):
        super().restart()
        self.handoff = HandOff(self.context, self.state, mig=None)

    def bind(self, name, mib, card=0, inits=0, **how):
        steps = [
            Slice(container=f"i{n}", role="init", uuid=uuid(card), memory_mib=600 + n)
            for n in range(inits)
        ]
        slices = (*steps, Slice(container="main", uuid=uuid(card), memory_mib=mib, **how))
        self.pods[name] = LivePod(
            name, "", name, "", False, Request(containers=()), True, Assignment(slices=slices)
        )
        for piece in reversed(slices):
            self.entries[name, piece.container] = cdi.new_device_name()
        entries = [self._entry(*key, device) for key, device in self.entries.items()]
        (self.folder / FILE_NAME).write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))

    def _entry(self, name, container, device):
        answer = base64.b64encode(
            plugin_api.encode("ContainerAllocateResponse", cdi_devices=[{"name": device}])
        )
        return {
            "PodUID": name,
            "ContainerName": container,
            "ResourceName": SEAT,
            "DeviceIDs": {"-1": [name]},
            "AllocResp": answer.decode(),
        }

    def start(self, name, container="main"):
        """Where each of its mounts comes from."""
        asyncio.run(self.handoff.prepare({name}))
        token = cdi.device_token(self.entries[name, container])
        spec = json.loads((self.folder / f"cdi/aliquot_{name}_{token}.json").read_text())
        mounts = spec["devices"][0]["containerEdits"]["mounts"]
        return {os.path.basename(m["containerPath"]): self.folder / m["hostPath"] for m in mounts}


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def inodes(mounts):
    return {name: path.stat().st_ino for name, path in mounts.items()}


def test_the_agent_has_the_last_word(node):
    node.bind("a", 6000), node.bind("b", 6000), node.bind("c", 1000, card=5)
    node.start("a"), node.start("a")
    with pytest.raises(ConflictError, match="12000 of 10000 MiB"):
        node.start("b")
    with pytest.raises(UnavailableError, match="not on this node"):
        node.start("c")
    assert os.listdir(node.folder / "run/pods") == ["a"]
    node.state.unprepare("a")
    node.start("b")


@pytest.mark.parametrize("runs", [False, True])
def test_an_older_limiter_is_forgotten_only_once_its_container_has_ended(node, monkeypatch, runs):
    monkeypatch.setattr(handoff, "is_running", lambda pod_uid, container: runs)
    node.bind("a", 6000)
    slice_folder.write_grant(node.start("a")["grant"].parent, (GrantedGpu(uuid(0), 6000),))
    node.start("a")
    assert node.state.can_resize("a", "main") != runs


def test_starting_again_keeps_sound_files_and_replaces_spoilt_ones(node):
    node.bind("a", 6000, compute_percent=30)
    mounts = node.start("a")
    before = inodes(mounts)
    node.restart()
    assert inodes(node.start("a")) == before
    assert decode_grant((mounts["grant"] / "current").read_bytes()) == (
        GrantedGpu(uuid(0), 6000, 30, flags=HAS_LIVE_PAGE),
    )
    sound = {name: mounts[name].read_bytes() for name in ("usage", "time", "libaliquot.so")}
    for name in (*sound, "notice0"):
        mounts[name].write_bytes(b"spoilt")
    node.restart()
    mounts = node.start("a")
    assert {name: mounts[name].read_bytes() for name in sound} == sound
    assert mounts["notice0"].read_bytes().startswith(b"ALQNOTIC")


def test_a_container_of_format_1_keeps_its_accounts_when_it_starts_again(node):
    """Its files lay in the run folder itself, with holes."""
    folder = node.folder / "run/pods/a/containers/main"
    folder.mkdir(parents=True)
    kept = {
        "usage": b"ALQUSAGE\1\0\0\0\1\0\0\0".ljust(168, b"\0") + b"\7",
        "time": b"ALQTIMES\1\0\0\0".ljust(64, b"\0") + b"\5",
    }
    for name, size in (("usage", 1114176), ("time", 4160)):
        (folder / name).write_bytes(kept[name])
        os.truncate(folder / name, size)
    node.restart()
    assert node.state.snapshot().slice_folders == {folder}
    assert 512 * (folder / "usage").stat().st_blocks >= 1114176
    node.bind("a", 6000, compute_percent=30)
    mounts = node.start("a")
    assert {name: mounts[name].read_bytes().rstrip(b"\0") for name in kept} == kept
    assert all(mounts[name].parent == node.folder / "run/writable/a/main" for name in kept)


def test_containers_in_a_status_folder_of_format_1_and_newer_ones_see_each_other(node):
    def inodes_on(folder):
        return {status.stat().st_ino for status in folder.iterdir() if status.is_file()}

    plain = node.folder / "run/boards" / uuid(0)
    plain.mkdir()
    for name in ("old", "restarts", "new"):
        node.bind(name, 1000, compute_percent=30)
    for name in ("old", "restarts"):
        status = node.start(name)["notice0"]
        status.rename(plain / status.name)
    files = node.state.limiter_files
    assert len(files.files_that_can_grow()) == 2
    for name, count in (("new", 3), ("restarts", 3)):
        mounts = node.start(name)
        assert mounts["notice0"].parent == mounts["board0"] != plain
        assert inodes_on(plain) == inodes_on(mounts["board0"]) and len(inodes_on(plain)) == count
    node.state.unprepare("old")
    assert (len(inodes_on(plain)), len(inodes_on(mounts["board0"]))) == (0, 2)
    assert files.files_that_can_grow() == {}


def test_init_containers_that_were_all_prepared_in_format_1_get_files_that_cannot_grow(node):
    node.bind("a", 1000, inits=3)
    for name in ("i0", "i1", "i2", "main"):
        node.start("a", name)
    for file in (node.folder / "run/pods/a/containers").glob("*/usage"):
        contents = file.read_bytes()
        file.unlink(), file.write_bytes(contents)
    node.start("a", "i1")
    assert all(f.is_symlink() for f in (node.folder / "run/pods/a/containers").glob("*/usage"))


@pytest.mark.parametrize("name", ["usage", "time", "notice0"])
def test_a_file_whose_mode_was_changed_is_open_to_every_user_at_the_next_start(node, name):
    node.bind("a", 1000, compute_percent=30)
    node.start("a")[name].chmod(0o600)
    assert node.start("a")[name].stat().st_mode & 0o777 == 0o666


def test_mounts_lie_outside_a_pods_folder_and_go_when_that_has_gone(node):
    node.bind("a", 1000, compute_percent=30)
    mounts = node.start("a")
    shutil.rmtree(node.folder / "run/pods/a")
    assert mounts["usage"].exists() and mounts["board0"].name != uuid(0)
    node.restart()
    assert not (mounts["usage"].parent.exists() or mounts["notice0"].exists())


@pytest.mark.parametrize("status_lag", [0, 3, 1000])
def test_starting_one_container_prepares_at_most_one_more(node, status_lag, caplog):
    caplog.set_level("INFO")
    node.bind("a", 1000, inits=20)
    names, usage_files = [*(f"i{n}" for n in range(20)), "main"], set()
    for number, name in enumerate(names):
        completed = frozenset(names[: max(0, number - status_lag)])
        node.pods["a"] = node.pods["a"]._replace(completed=completed)
        caplog.clear()
        mounts = node.start("a", name)
        assert 1 <= caplog.text.count("prepared a container") <= 1 + bool(status_lag)
        (granted,) = decode_grant((mounts["grant"] / "current").read_bytes())
        assert granted.memory_mib == (1000 if name == "main" else 600 + number)
        watched = node.folder / "run/pods/a/containers" / mounts["usage"].parent.name
        assert read_refusals(mounts["grant"].parent) == {uuid(0): 0}
        assert (mounts["grant"] / "measured").samefile(watched / "grant/measured")
        usage_files.add(watched)
    assert usage_files == node.state.snapshot().slice_folders
    node.restart()
    assert usage_files == node.state.snapshot().slice_folders and len(usage_files) == 2


@given(st.lists(st.integers(1, 3), min_size=1, max_size=6), st.data())
def test_whichever_container_starts_is_prepared_whatever_the_status_says(runs, data):
    names, prepared = [str(n) for n in range(len(runs))], set()
    for name, count in zip(names, runs, strict=True):
        for _ in range(count):
            prepared |= {
                *may_be_starting(names, prepared, data.draw(st.sets(st.sampled_from(names))))
            }
            assert name in prepared


@pytest.mark.parametrize("damage", [b"", b'{"version":1,"sl', b"\xff\xfe", b'{"version":2}'])
def test_a_damaged_record_is_mended_from_its_pod_and_lifts_no_limit(node, damage, caplog):
    node.bind("a", 6000), node.bind("b", 6000), node.bind("c", 4000)
    node.start("a")
    record = node.folder / "run/pods/a/assignment.json"
    sound = record.read_bytes()
    record.write_bytes(damage)
    node.restart()
    assert str(record) in caplog.text
    with pytest.raises(ConflictError, match="12000 of 10000 MiB"):
        node.start("b")
    node.start("c")
    assert record.read_bytes() == sound


def test_a_pod_whose_booking_nothing_tells_holds_up_only_new_pods_and_only_until_it_ends(node):
    node.bind("a", 6000), node.bind("old", 1000), node.bind("new", 1000)
    node.start("a"), node.start("old")
    node.pods["a"] = node.pods["a"]._replace(assignment=None)
    (node.folder / "run/pods/a/assignment.json").write_text("{")
    node.restart()
    node.start("old")
    with pytest.raises(UnavailableError, match=r"pods/a/assignment\.json cannot be read"):
        node.start("new")
    node.state.unprepare("a")
    node.start("new")


def test_a_damaged_annotation_is_filled_in_from_the_record(node):
    node.bind("a", 6000), node.bind("b", 1000)
    node.start("a")
    damaged = [node.pods[name]._replace(assignment=None) for name in "ab"]
    known, unknown = map(node.state.snapshot().as_admitted, damaged)
    assert known.assignment.slices == node.pods["a"].assignment.slices and unknown == damaged[1]


@pytest.mark.parametrize("name", ["mps/wishes.json", "mps/daemons.json"])
def test_a_damaged_file_of_mps_stops_no_other_pod(node, name, caplog):
    (node.folder / "run" / name).write_text("{")
    node.restart()
    node.bind("a", 1000)
    assert "usage" in node.start("a") and name in caplog.text


def take_room_beyond_the_end(file, size):
    subprocess.run(["fallocate", "--keep-size", f"--length={size}", file], check=True)


@pytest.mark.parametrize("enlarge", [os.truncate, take_room_beyond_the_end])
def test_a_file_that_was_made_larger_is_cut_back(node, enlarge):
    node.bind("a", 1000, compute_percent=30)
    files = [node.start("a")[name] for name in ("usage", "time", "notice0")]
    before = [file.read_bytes() for file in files]
    for file in files:
        enlarge(file, 16 << 20)
    node.state.limiter_files.trim()
    assert all(512 * file.stat().st_blocks < 2 << 20 for file in files)
    assert [file.stat().st_size for file in files] == list(map(len, before))
    assert [file.read_bytes() for file in files] == before


@in_a_loop
async def test_the_way_from_the_kubelet_to_a_grant_is_short(node, monkeypatch):
    files = []

    def note_the_way(*_):
        frames = (
            frame.filename.partition("/src/aliquot/")[2] for frame in traceback.extract_stack()
        )
        files.extend(dict.fromkeys(filter(None, frames)))
        return b""

    monkeypatch.setattr(slice_folder, "encode_grant", note_the_way)
    node.bind("a", 1000)
    plugin = DevicePlugin(node.folder, node.handoff)
    await plugin._pre_start(plugin_api.encode("DeviceIds", ids=["a"]), None)
    assert files == [
        "agent/kubelet/plugin.py",
        "agent/kubelet/handoff.py",
        "agent/state/node_state.py",
        "agent/state/limiter_files.py",
        "enforce/limiter/slice_folder.py",
    ]


def test_the_room_of_an_ended_pod_is_freed_for_the_one_that_needs_it(node):
    node.bind("a", 6000), node.bind("b", 6000)
    node.start("a")
    node.pods["a"] = node.pods["a"]._replace(finished=True)
    node.start("b")
    assert node.state.pod_uids() == {"b"} and not list(node.folder.glob("cdi/aliquot_a_*"))


@in_a_loop
async def test_a_pod_that_starts_while_the_pods_are_listed_keeps_its_files(node):
    async def list_slowly(selection, keep):
        node.bind("late", 1000)
        await node.handoff.prepare({"late"})
        return [], ""

    node.list = list_slowly
    await list_and_unprepare(node.context, node.state)
    assert node.state.snapshot().admitted.keys() == {"late"}


def test_a_seat_without_a_pod_or_without_a_gpu_is_refused(node):
    node.bind("a", 1000), node.bind("gone", 1000)
    del node.pods["gone"]
    node.pods["a"] = node.pods["a"]._replace(assignment=None)
    for name, message in (("gone", "no pod of aliquot's"), ("a", "was given no GPU")):
        with pytest.raises(UnavailableError, match=message):
            node.start(name)
    assert node.state.pod_uids() == set()


def test_only_a_refused_pod_that_waiting_will_not_help_is_published(node):
    def published():
        devices = Devices(node.inventory, dict.fromkeys(node.layout, CardStatus()), "enforce")
        return build_inventory(node.state.snapshot(), node.pods, devices, ()).overbooking

    node.bind("a", 6000), node.bind("b", 6000)
    node.start("a")
    assert published() == ()
    with pytest.raises(ConflictError):
        node.start("b")
    assert published() == ("b",)
    node.pods["a"] = node.pods["a"]._replace(ends_by=1.0)
    assert published() == ()
    del node.pods["b"]
    asyncio.run(list_and_unprepare(node.context, node.state))
    assert node.state.snapshot().refused == {}
