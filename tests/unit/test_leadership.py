import asyncio

from aliquot.control.scheduler.leadership import TRUST_SECONDS, Leadership
from aliquot.kube.client import ApiError
from aliquot.kube.lease import Term

OURS, THEIRS = Term("here_1234", 2), Term("there_5678", 1)


class World:
    """The Lease, the clock and one informer."""

    def __init__(self, term):
        self.term, self.now, self.calls = term, 0.0, []

    async def read(self):
        if self.term is None:
            raise ApiError(0, "no cluster answers")
        return self.term

    async def sync(self):
        self.calls.append("list")

    async def run(self):
        try:
            await asyncio.Event().wait()
        finally:
            self.calls.append("watch ended")

    def answer_after(self, term, seconds=0.0):
        async def play():
            leadership = Leadership("here", self.read, [self], lambda: self.now)
            await leadership.sync()
            running = asyncio.create_task(leadership.run())
            for _ in range(5):
                await asyncio.sleep(0)
            self.term, self.now, self.calls = term, seconds, []
            answer = await leadership.why_not_leading(), leadership.is_leading, list(self.calls)
            running.cancel()
            return answer

        return asyncio.run(play())


def test_a_new_leader_ends_its_watches_and_lists_before_its_first_decision():
    assert World(THEIRS).answer_after(OURS) == (None, True, ["watch ended", "list"])


def test_a_leader_lists_only_once_in_a_term():
    assert World(OURS).answer_after(OURS, TRUST_SECONDS) == (None, True, [])


def test_a_leader_that_was_paused_looks_at_the_lease_before_it_decides():
    reason, is_leading, _ = World(OURS).answer_after(THEIRS, TRUST_SECONDS)
    assert "the scheduler on there leads" in reason and not is_leading


def test_a_burst_of_decisions_shares_its_readings_of_the_lease():
    async def play(term):
        readings = []

        async def read():
            readings.append(term)
            await asyncio.sleep(0)
            return await World(term).read()

        leadership = Leadership("here", read, [], lambda: 0)
        answers = await asyncio.gather(*(leadership.why_not_leading() for _ in range(100)))
        return len(readings), {answer.split()[0] for answer in answers}

    # The first had begun before the others asked, so it is too old for them.
    assert asyncio.run(play(THEIRS)) == (2, {"the"})
    assert asyncio.run(play(None)) == (2, {"cannot"})


def test_nothing_is_decided_while_the_lease_cannot_be_read():
    reason, is_leading, _ = World(OURS).answer_after(None, TRUST_SECONDS)
    assert "cannot read" in reason and not is_leading
