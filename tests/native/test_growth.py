"""The limiter under `grow-to`. The test answers its asks."""

import select
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from aliquot.enforce.limiter.live_page import answer_ask, change_live, read_live
from aliquot.enforce.limiter.reserved import reserved_mib
from aliquot.enforce.limiter.slice_folder import UsageReader, read_refusals
from tests.native.measuring import Measured
from tests.support.a30 import ESTIMATE_MIB, IDLE_MIB
from tests.support.probe import MIB, OUT_OF_MEMORY
from tests.support.ways import RARE_WAYS, STACK, WAYS, launch, load_spin


class Growing:
    def __init__(self, machine, mib, grow_to_mib=8000):
        self.machine, self.environment = machine, machine.slice(mib)
        self.folder = Path(self.environment["LD_PRELOAD"]).parent
        self.grow_to_mib, self.asks = grow_to_mib, []
        answer_ask(self.folder, grow_to_mib, 0)

    def probe(self):
        return self.machine.probe(self.environment)

    def ask(self):
        with UsageReader(self.folder) as reader:
            return reader.read_ask()

    def await_ask(self, is_it=lambda ask: True):
        for _ in range(30_000):
            if (ask := self.ask()).number != read_live(self.folder)[0].answered and is_it(ask):
                return ask
            threading.Event().wait(0.001)
        raise AssertionError("nothing was asked")

    def answer(self, ask, size_mib):
        self.asks.append(ask.needed_mib)
        change_live(self.folder, 0, memory_mib=size_mib)
        answer_ask(self.folder, self.grow_to_mib, ask.number)

    @contextmanager
    def granting(self):
        """Exactly what each ask needs."""

        def serve():
            while not done.wait(0.001):
                if (ask := self.ask()).number != read_live(self.folder)[0].answered:
                    self.answer(ask, ask.needed_mib)

        done, thread = threading.Event(), threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def test_on_every_way_a_call_that_lacks_room_asks_for_it_and_succeeds(machine):
    growing = Growing(machine, 2000)
    probe = growing.probe().start()
    WAYS["graph"](probe, MIB)[1]()  # The driver keeps what a first graph has taken for itself.
    with growing.granting():
        for name, take in (WAYS | RARE_WAYS).items():
            change_live(growing.folder, 0, memory_mib=IDLE_MIB + 64)
            status, give_back = take(probe, 640 * MIB)
            assert (name, status, growing.asks[-1]) == (name, 0, IDLE_MIB + 640)
            give_back()
            growing.asks.clear()
    assert not any(read_refusals(growing.folder).values())


def test_contexts_stacks_and_code_ask_too(machine):
    growing = Growing(machine, 16)
    probe = growing.probe()
    with growing.granting():
        probe.start()
        probe.must("cuCtxCreate_v2", "&", 0, 0)
        assert growing.asks == [IDLE_MIB, IDLE_MIB + ESTIMATE_MIB]
        probe.must("cuCtxSetLimit", STACK, 8192)
        assert len(growing.asks) == 3
        change_live(growing.folder, 0, memory_mib=16)
        launch(probe, load_spin(probe))
        assert len(growing.asks) > 3


def test_the_totals_show_what_the_slice_has_and_not_what_it_may_get(machine):
    probe = Growing(machine, 1024).probe().start()
    assert probe.must("cuMemGetInfo_v2", "&", "&") == [(1024 - IDLE_MIB) * MIB, 1024 * MIB]


def test_nothing_is_asked_beyond_grow_to(machine):
    growing = Growing(machine, 1024, grow_to_mib=2000)
    assert growing.probe().start().allocate((2002 - IDLE_MIB) * MIB) == OUT_OF_MEMORY
    assert growing.ask().number == 0


def test_after_a_no_nothing_is_asked_until_there_is_room_again(machine):
    growing = Growing(machine, 1024)
    probe = growing.probe().start()
    probe.send("cuMemAlloc_v2", "&", 2000 * MIB)
    answer_ask(growing.folder, 1500, growing.await_ask().number)
    assert [probe.receive()[0], probe.allocate(2000 * MIB)] == [OUT_OF_MEMORY] * 2
    assert growing.ask().number == 1
    answer_ask(growing.folder, 8000, 1)
    with growing.granting():
        assert probe.allocate(2000 * MIB) == 0


@pytest.mark.slow
def test_an_ask_that_nobody_answers_makes_only_its_own_call_wait(machine):
    """If each of these waited, they would take half an hour."""
    growing = Growing(machine, 1024)
    probe = growing.probe().start()
    assert {probe.allocate(2000 * MIB) for _ in range(1000)} == {OUT_OF_MEMORY}
    growing.answer(growing.ask(), 4000)
    assert (growing.asks, probe.allocate(2000 * MIB)) == ([IDLE_MIB + 2000], 0)


def test_an_ask_also_says_what_would_do_for_all_that_wait(machine):
    growing = Growing(machine, 1024)
    probes = [growing.probe().start() for _ in range(2)]
    for probe in probes:
        probe.send("cuMemAlloc_v2", "&", 2000 * MIB)
    ask = growing.await_ask(lambda ask: ask.all_wanted_mib > ask.needed_mib)
    assert ask[::2] == (IDLE_MIB + ESTIMATE_MIB + 2000, IDLE_MIB + ESTIMATE_MIB + 4000)
    growing.answer(ask, ask.all_wanted_mib)
    assert ([probe.receive()[0] for probe in probes], growing.ask().number) == ([0, 0], 1)


def test_a_context_that_waits_for_room_keeps_no_other_from_being_made(machine):
    growing = Growing(machine, 100)
    waiting, other = growing.probe(), growing.probe()
    for probe in (waiting, other):
        probe.must("cuInit", 0)
        probe.send("cuDevicePrimaryCtxRetain", "&", 0)
    ask = growing.await_ask(lambda ask: ask.all_wanted_mib > ask.needed_mib)
    growing.answer(ask, 2000)
    assert [probe.receive()[0] for probe in (waiting, other)] == [0, 0]


def test_a_call_that_began_before_a_shrink_is_held_to_the_new_size(machine):
    measured = Measured(machine, 2000)
    with measured.without_figures():
        probe = machine.probe(measured.environment).start()
        probe.send("cuMemAlloc_v2", "&", 1600 * MIB)
        is_waiting_to_be_measured = not select.select([probe.process.stdout], [], [], 0.3)[0]
        change_live(measured.folder, 0, memory_mib=1000)
    assert is_waiting_to_be_measured and measured.during(probe.receive)[0] == OUT_OF_MEMORY


def test_a_slices_claim_is_what_its_limiter_counts(machine):
    measured = Measured(machine, 2000)
    assert reserved_mib(measured.folder) == 0
    probe = machine.probe(measured.environment).start()
    for take in (WAYS["plain"], WAYS["managed"], WAYS["heap limit"]):
        assert take(probe, 128 * MIB)[0] == 0
        measured.measure()
        assert reserved_mib(measured.folder) == probe.nvml_mib()[2]
    probe.kill()
    assert reserved_mib(measured.folder) == 0
