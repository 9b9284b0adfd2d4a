import os
import time

import pytest
from msgspec import structs

from aliquot.agent.changes import Changes
from aliquot.agent.mps.cards import SETTLING_SECONDS, MpsCards
from aliquot.agent.mps.folder import MpsFolder
from aliquot.model.assignment import Slice
from aliquot.model.errors import UnavailableError
from aliquot.model.inventory import Offer
from aliquot.model.mps import Daemons, DaemonState, Limits, Wishes
from tests.support.builders import inventory, uuid

LIMITS = Limits(memory_mib=4000, thread_percent=25)


@pytest.fixture
def folder(tmp_path):
    return MpsFolder(tmp_path, tmp_path)


def settled_on(folder, **changes):
    cards, plain = MpsCards(folder, {}, Changes()), inventory(16000)
    gpu = structs.replace(plain.gpus[0], offer=Offer(replicas=4, mps=True), **changes)
    cards.follow(structs.replace(plain, gpus=(gpu,)))
    cards.run_round(time.monotonic() + SETTLING_SECONDS)
    return cards


def piece(memory_mib, mps):
    return Slice(container="main", uuid=uuid(0), memory_mib=memory_mib, mps=mps)


@pytest.mark.parametrize("change", [{"withheld": "another plugin has it"}, {"held_by": ("a/b",)}])
def test_another_plugins_card_gets_no_daemon(folder, change):
    settled_on(folder, **change)
    assert folder.read(Wishes).cards == {}


def test_a_node_that_is_released_says_when_its_daemons_have_stopped(folder, monkeypatch):
    monkeypatch.setattr(folder, "has_supervisor", lambda: True)
    folder.write(Daemons(cards={uuid(0): DaemonState(earlier_compute_mode=0, limits=LIMITS)}))
    cards = settled_on(folder)
    cards.follow(inventory(16000))
    assert cards.has_daemons
    cards.run_round(time.monotonic() + SETTLING_SECONDS)
    assert folder.read(Wishes).cards == {}
    assert cards.has_daemons
    folder.write(Daemons())
    cards.run_round(time.monotonic())
    assert not cards.has_daemons


def test_a_container_starts_only_under_the_daemon_that_it_was_placed_for(folder):
    cards = settled_on(folder)
    assert folder.read(Wishes).cards == {uuid(0): LIMITS}
    with pytest.raises(UnavailableError, match="starting or stopping"):
        cards.mounts_for([piece(4000, True)])
    folder.write(Daemons(cards={uuid(0): DaemonState(earlier_compute_mode=0, limits=LIMITS)}))
    mounts = cards.mounts_for([piece(4000, True)])
    assert [mount["containerPath"] for mount in mounts] == ["/tmp/nvidia-mps", "/dev/shm"]
    for stale in (piece(4000, False), piece(8000, True)):
        with pytest.raises(UnavailableError, match="delete the pod"):
            cards.mounts_for([stale])


def test_a_clients_mounts_are_labelled_for_selinux_and_no_link_is_followed(folder, monkeypatch):
    cards, pipes, labelled = settled_on(folder), folder.daemon(uuid(0)).pipes, {}
    folder.write(Daemons(cards={uuid(0): DaemonState(earlier_compute_mode=0, limits=LIMITS)}))
    pipes.mkdir(parents=True)
    (pipes / "control").touch()
    monkeypatch.setattr(os, "setxattr", lambda path, *_, **how: labelled.update({path: how}))
    cards.mounts_for([piece(4000, True)])
    paths = (pipes, pipes / "control", folder.shm)
    assert labelled == {path: {"follow_symlinks": False} for path in paths}
