"""The keeper's threads go on while it cleans up, and must leave nothing behind."""

import os
import threading
from pathlib import Path

import pytest

from aliquot.host.files import write_atomically
from aliquot.local import reservations
from aliquot.local.parker import LocalParker
from aliquot.local.preload import prepare_slice
from aliquot.local.reservations import CardRoom
from aliquot.local.shared_folders import PARENT_VARIABLE
from aliquot.model.grant import PARKS, GrantedGpu

UUID = "GPU-00000000-0000-0000-0000-000000000001"


@pytest.fixture
def room(tmp_path):
    return CardRoom(UUID, {PARENT_VARIABLE: str(tmp_path)})


def test_nothing_is_reserved_after_a_command_has_left(room):
    room.reserve(1024, parks=False)
    assert len(os.listdir(room.folder)) == 1
    room.leave()
    room.reserve(2048, parks=False)
    assert os.listdir(room.folder) == []


def test_leaving_waits_for_a_reservation_that_is_being_written(room, monkeypatch):
    leaver = threading.Thread(target=room.leave)

    def overtaken(*arguments, **options):
        leaver.start()
        leaver.join(0.1)
        write_atomically(*arguments, **options)

    monkeypatch.setattr(reservations, "write_atomically", overtaken)
    room.reserve(1024, parks=False)
    leaver.join()
    assert os.listdir(room.folder) == []


def test_a_parker_that_is_stopped_before_its_thread_begins_does_nothing(room, tmp_path):
    (folder := tmp_path / "slice").mkdir()
    prepare_slice(str(folder), (GrantedGpu(UUID, 1024, None, flags=PARKS),), {})
    parker = LocalParker(str(folder), UUID, 60, room, print)
    parker.stop()
    (thread := threading.Thread(target=parker.run, daemon=True)).start()
    thread.join(10)
    assert not thread.is_alive() and not Path(room.folder).exists()
    parker.stop()


def test_another_containers_reservation_is_left_alone(room):
    room.reserve(1024, parks=False)
    (foreign := Path(room.folder, "1-0123456789abcdef")).write_text("1 0 1024 1")
    room.leave()
    assert os.listdir(room.folder) == [foreign.name]
