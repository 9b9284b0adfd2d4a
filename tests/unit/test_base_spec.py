"""Finding the driver, and a base CDI spec that is complete and current, in each layout."""

import asyncio
import itertools
import json
import os
import random
import shutil
import sys

import pytest

from aliquot.agent.devices import base_spec, cdi, hardware
from aliquot.agent.devices.base_spec import Source, SpecKeeper
from aliquot.agent.devices.driver_root import DriverRoot, DriverSearch, record, recorded
from aliquot.agent.devices.toolkit import Order, Toolkit
from aliquot.gpu.nvml import Card, Driver, MigInstance
from aliquot.local.sim import HEALTHY, install_driver
from aliquot.local.sim_cards import parse_card
from aliquot.model.errors import UnavailableError
from aliquot.model.operator import MIG_STATE, why_to_let_go
from aliquot.serving.lifetime import StartAfresh
from tests.support.layouts import LAYOUTS, VERSION, Installation, toolkit_programs
from tests.support.toolkit_stand_in import SIMULATOR, devices_in

NOBODY = Driver("", False, [], {})
CONTROL = ["/dev/nvidia-uvm", "/dev/nvidiactl"]


class Node(Installation):
    def __init__(self, folder, layout, *cards):
        source, self.state, self.flags, self.runs = folder / "sim", folder / "state", {}, 0
        install_driver(source, cards or [parse_card("A30")], HEALTHY)
        (source / "usr/bin/nvidia-smi").touch(0o755)
        super().__init__(layout, folder / "host", source)
        self.add_files()
        shutil.copytree(source / SIMULATOR, self.dev / "aliquot-sim", copy_function=os.link)
        self.found = DriverRoot.at(folder.root / self.root.relative_to(self.host), self.host)
        self.driver = Driver(VERSION, True, [], {})
        for uuid, number, minor, parent in devices_in(source / SIMULATOR):
            parts = (MigInstance(uuid, "3g.20gb", 20000, 0),) * (parent >= 0)
            card = Card(number, uuid, "A30", 24576, 0, bool(parts), parts, minor=minor)
            self.driver.cards.append(card)
        self.uuids = [card.uuid for card in self.driver.cards]
        self.source = Source(self._generate, plugin_flags=lambda: self.flags)
        self.keeper = SpecKeeper(self.source, self.found, None, NOBODY)

    def _generate(self, order):
        self.runs += 1
        return Toolkit(self.state).generate(order)

    def look(self):
        return self.keeper.look(self.driver)

    def edits(self):
        spec = cdi.container_spec(self.look().spec, "c", self.uuids[:1], [], {})
        return spec["devices"][0]["containerEdits"]

    def nodes(self):
        return sorted(node["path"] for node in self.edits()["deviceNodes"])

    def mounts(self):
        return {mount["containerPath"]: mount["hostPath"] for mount in self.edits()["mounts"]}

    def hardware(self, monkeypatch):
        """A process can load only one NVML, so this one loads none."""
        monkeypatch.setattr(hardware, "read_driver", lambda root: self.driver)
        return hardware.Hardware(DriverSearch(self.host), self.source, self.state, lambda: None)


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    (folder := tmp_path / "programs").mkdir()
    for name, content in toolkit_programs(sys.executable).items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.defpath}")
    return folder


@pytest.fixture
def node(tmp_path):
    ready = Node(tmp_path, "amazon")
    ready.add_nodes(*ready.needed_nodes)
    return ready


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_driver_is_found_and_every_path_in_the_spec_is_the_hosts(tmp_path, layout):
    node = Node(tmp_path, layout)
    node.add_nodes(*node.needed_nodes)
    assert asyncio.run(DriverSearch(node.host).first()) == node.found
    edits = node.edits()
    for entry in (*edits["deviceNodes"], *edits["mounts"]):
        assert (node.host / entry["hostPath"][1:]).exists(), entry
    assert node.nodes() == sorted([*CONTROL, "/dev/nvidia0"])
    assert {"/usr/bin/nvidia-smi", "/bin/nvidia-smi"} & node.mounts().keys()
    assert all(hook["path"].startswith(str(node.state)) for hook in edits.get("hooks", ()))
    record(node.found, node.state)
    assert recorded(node.state, node.host) == node.root


def test_the_remains_of_a_hosts_driver_are_passed_over_unless_it_is_named(tmp_path):
    node = Node(tmp_path, "operator")
    (node.host / "usr/lib64").mkdir(parents=True)
    shutil.copy(node.libraries / "libnvidia-ml.so.1", node.host / "usr/lib64")
    assert asyncio.run(DriverSearch(node.host).first()) == node.found
    named = DriverRoot.at(tmp_path / "/", node.host)
    assert asyncio.run(DriverSearch(node.host, named).first()) == named
    shutil.rmtree(node.root)
    with pytest.raises(UnavailableError, match=r"^/: the NVIDIA driver does not answer"):
        asyncio.run(DriverSearch(node.host).first())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_whatever_order_the_nodes_come_the_card_is_served_with_the_last(tmp_path, layout):
    node = Node(tmp_path, layout)
    for order in itertools.permutations(node.needed_nodes):
        for name in order:
            served = node.look()
            assert f"/dev/{name}" in served.gaps[node.uuids[0]] and not served.spec.devices
            node.add_nodes(name)
        assert node.nodes() == sorted(f"/dev/{name}" for name in order)
        for name in order:
            (node.dev / name).unlink()


def test_an_instance_needs_both_of_its_capabilities(tmp_path):
    node = Node(tmp_path, "operator", parse_card("A100").with_mig("3g.20gb"))
    for seed in range(4):
        order = random.Random(seed).sample(node.needed_nodes, 5)
        for name in order:
            assert "incomplete" in node.look().gaps[node.uuids[0]]
            node.add_nodes(name)
        assert node.nodes() == sorted(f"/dev/{name}" for name in order)
        for name in order:
            (node.dev / name).unlink()


def test_a_card_without_its_node_keeps_no_other_from_serving(tmp_path):
    node = Node(tmp_path, "gke", parse_card("A30"), parse_card("A30"))
    node.add_nodes("nvidiactl", "nvidia-uvm", "nvidia1")
    assert node.nodes() == sorted([*CONTROL, "/dev/nvidia1"])
    why = "the base CDI spec is incomplete: the node has no /dev/nvidia0"
    assert node.look().gaps == {node.uuids[1]: why}


def test_the_spec_follows_the_drivers_files_and_is_otherwise_left_alone(node):
    before = node.mounts()
    assert (node.mounts(), node.runs) == (before, 1)
    node.add_nodes("nvidia-uvm-tools", "nvidia-modeset")
    assert {"/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"} < set(node.nodes())
    (socket := node.root / "run/nvidia-persistenced/socket").parent.mkdir(parents=True)
    socket.touch()
    assert node.mounts().keys() - before.keys() == {"/run/nvidia-persistenced/socket"}
    socket.unlink()
    assert node.mounts() == before
    library = node.libraries / f"libcuda.so.{VERSION}"
    library.rename(node.host / "aside")
    assert not node.look().spec.devices and "libcuda.so" in node.look().gaps[node.uuids[0]]
    (node.host / "aside").rename(library)
    assert node.mounts() == before


def test_while_the_toolkit_fails_the_last_spec_serves_only_if_it_is_whole(node, programs):
    before = node.mounts()
    (programs / "nvidia-ctk").write_text("#!/bin/sh\necho version mismatch >&2; exit 1")
    node.add_nodes("nvidia-modeset")
    assert node.mounts() == before and "(version mismatch)" in node.keeper.failure
    (node.libraries / f"libcuda.so.{VERSION}").unlink()
    why = node.look().gaps[node.uuids[0]]
    assert f"no /usr/lib64/libcuda.so.{VERSION}" in why and "version mismatch" in why


def test_a_failure_is_tried_again_though_no_file_changes(node, programs, monkeypatch):
    monkeypatch.setattr(base_spec, "RETRY_SECONDS", 0)
    (programs / "nvidia-ctk").rename(programs / "aside")
    assert "nvidia-ctk is not on PATH" in node.look().gaps[node.uuids[0]]
    (programs / "aside").rename(programs / "nvidia-ctk")
    assert node.look().gaps == {}


FURTHER = ("gdrdrv", "nvidia-fs0", "infiniband/uverbs0", "infiniband/rdma_cm")


@pytest.mark.parametrize(
    ("present", "flags", "given"),
    [
        (FURTHER, {}, FURTHER),
        (FURTHER[:2], {}, FURTHER[:2]),
        (FURTHER[2:], {}, ()),  # an adapter alone may be another plugin's to give
        (FURTHER[2:], {"mofedEnabled": True, "gdsEnabled": True}, FURTHER[2:]),
        (FURTHER, {"mofedEnabled": False, "gdrcopyEnabled": False}, ["nvidia-fs0"]),
    ],
)
def test_slices_get_the_further_devices_that_nvidias_plugin_gives(node, present, flags, given):
    plain, node.flags = node.nodes(), flags
    node.add_nodes(*present)
    assert node.nodes() == sorted([*plain, *(f"/dev/{name}" for name in given)])


def test_a_ready_made_spec_is_judged_too_and_read_again(node):
    file = node.host / "spec.json"
    node.keeper = SpecKeeper(Source(None, lambda root: file), node.found, None, NOBODY)

    def gap_with(*names):
        edits = {"deviceNodes": [{"path": f"/dev/{name}"} for name in names]}
        device = {"name": node.uuids[0], "containerEdits": edits}
        file.with_suffix(".new").write_text(json.dumps({"cdiVersion": "1", "devices": [device]}))
        file.with_suffix(".new").replace(file)
        return node.look().gaps.get(node.uuids[0])

    assert "No such file" in node.look().gaps[node.uuids[0]]
    assert gap_with("nvidia0", "nvidiactl").endswith("it lacks /dev/nvidia-uvm")
    assert gap_with(*node.needed_nodes, "gdrdrv").endswith("the node has no /dev/gdrdrv")
    assert gap_with(*node.needed_nodes) is None
    file.unlink()
    assert "No such file" in node.look().gaps[node.uuids[0]]


@pytest.mark.parametrize(
    ("runtime", "has_groups"),
    [
        ("containerd://1.7.15-k3s1", False),
        ("containerd://1.7.16", True),
        ("containerd://2.0.0", True),
        ("cri-o://1.30.0", True),
    ],
)
def test_an_old_containerd_gets_no_groups_in_its_spec(node, programs, runtime, has_groups):
    (programs / "nvidia-ctk").write_text('#!/bin/sh\necho "$@" >&2; exit 1')
    with pytest.raises(UnavailableError) as caught:
        Toolkit(node.state, runtime).generate(Order(node.found, node.host))
    assert ("no-additional-gids" not in str(caught.value)) == has_groups


def test_a_starting_container_is_held_until_its_node_is_back(node, monkeypatch):
    cards = node.hardware(monkeypatch)

    async def start():
        await cards.wait_for_driver()
        (node.dev / "nvidia-uvm").unlink()
        with monkeypatch.context() as patch:
            patch.setattr(hardware, "SPEC_WAIT_SECONDS", 0)
            with pytest.raises(UnavailableError, match="the node has no /dev/nvidia-uvm"):
                await cards.wait_for_spec(node.uuids)
        following = asyncio.create_task(cards.keep_current())
        starting = asyncio.create_task(cards.wait_for_spec(node.uuids))
        assert not (await asyncio.wait([starting], timeout=0.3))[0] and cards.inventory.withheld
        node.add_nodes("nvidia-uvm")
        await starting
        following.cancel()

    asyncio.run(start())
    assert not cards.inventory.withheld
    assert cdi.container_spec(cards.base_spec, "c", node.uuids, [], {})["devices"]


def test_the_agent_starts_afresh_for_a_new_library_once_that_works(node, monkeypatch):
    monkeypatch.setattr(hardware, "FILES_SECONDS", 0.01)
    cards, library = node.hardware(monkeypatch), node.libraries / f"libnvidia-ml.so.{VERSION}"

    async def upgrade():
        await cards.wait_for_driver()
        content = library.read_bytes()
        library.write_bytes(b"half of it")
        following = asyncio.create_task(cards.keep_current())
        assert not (await asyncio.wait([following], timeout=1))[0]
        library.write_bytes(content)
        await following

    with pytest.raises(StartAfresh, match=r"new driver in /$"):
        asyncio.run(upgrade())


def test_the_driver_is_let_go_only_while_the_mig_manager_works():
    states = ("pending", "rebooting", "success", "failed")
    assert [state for state in states if why_to_let_go({MIG_STATE: state})] == [*states[:2]]
