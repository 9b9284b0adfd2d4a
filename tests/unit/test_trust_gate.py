"""The node's part in trust domains, with a scrub whose end the test decides."""

import json

import pytest

from aliquot.agent.mps.folder import MpsFolder
from aliquot.agent.state.node_state import ConflictError
from aliquot.agent.trust.gate import ScrubRunsError
from aliquot.agent.trust.history import INTERRUPTED, History
from aliquot.agent.trust.scrubber import FIRST_PAUSE_SECONDS
from aliquot.enforce.scrub.child import why_not_covered, why_not_empty
from aliquot.gpu.observer import Reading
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.errors import UnavailableError
from aliquot.model.mps import Daemons, DaemonState, Limits, Wishes
from aliquot.model.pod import LivePod
from aliquot.model.trust import Unscrubbed
from tests.support import agent as support
from tests.support.agent import in_a_loop, until
from tests.support.builders import uuid

LIMITS = Limits(memory_mib=1000, thread_percent=10)


class Agent(support.Agent):
    def admit(self, name, domain, cards=(0,), **how):
        slices = (Slice(container="main", uuid=uuid(n), memory_mib=1000, **how) for n in cards)
        given = Assignment(slices=tuple(slices), trust_domain=domain)
        pod = LivePod(name, "", name, "", False, None, True, given)
        self.state.prepare(pod, given, "main", "token", {})

    def visit(self, *arguments, **how):
        self.admit("visitor", *arguments, **how)
        self.state.unprepare("visitor")

    def scrub_for(self, *arguments, **how):
        with pytest.raises(ScrubRunsError) as waiting:
            self.admit("next", *arguments, **how)
        return waiting.value.job

    async def retry_after(self, seconds):
        self.now += seconds
        self.gate.run_round(self.state.snapshot())
        if job := self.scrubber.job_on(self.layout):
            await job

    @property
    def published(self):
        return [self.gate.unscrubbed().get(gpu.uuid) for gpu in self.inventory.gpus]


@pytest.fixture
def agent(tmp_path):
    return Agent(tmp_path)


@pytest.mark.parametrize("domain", ["", "red"])
def test_one_domain_is_never_scrubbed(tmp_path, domain):
    for boot in ("first", "second"):
        agent = Agent(tmp_path, run=boot)
        agent.visit(domain)
        agent.visit(domain, cards=(0, 1), whole=True)
        agent.gate.run_round(agent.state.snapshot())
        assert agent.scrubber.job_on(agent.layout) is None


def test_the_agent_lets_no_stranger_onto_a_card_or_an_mps_node(agent):
    agent.admit("a", "red")
    with pytest.raises(ConflictError, match="another trust domain is still using GPU 0"):
        agent.admit("b", "")
    with pytest.raises(ConflictError, match="still using this MPS node"):
        agent.admit("b", "blue", cards=(1,), mps=True)
    agent.admit("b", "blue", cards=(1,))


@in_a_loop
async def test_every_pod_waits_while_a_card_is_scrubbed(agent):
    agent.visit("red")
    agent.may_end.clear()
    job = agent.scrub_for("blue", cards=(0, 1))
    assert agent.scrub_for("red") is agent.scrub_for("blue") is job
    assert agent.published == [None, None]
    agent.may_end.set()
    await job
    agent.admit("next", "blue", cards=(0, 1))
    agent.admit("next", "blue", cards=(0, 1))  # its container starts again
    assert agent.scrubbed == [0] and agent.outcomes[0].pod.name == "next"


@in_a_loop
async def test_the_last_domain_outlasts_a_reboot(tmp_path):
    Agent(tmp_path).admit("a", "red")
    await Agent(tmp_path, run="after-the-reboot").scrub_for("")


@in_a_loop
async def test_a_failure_closes_the_card_to_others_until_a_later_scrub_succeeds(agent):
    agent.visit("red")
    agent.problem = "it broke"
    await agent.scrub_for("blue")
    assert agent.published == [Unscrubbed(domain="red", problem="it broke"), None]
    with pytest.raises(UnavailableError, match=r"must first be scrubbed.*it broke"):
        agent.admit("next", "blue")

    await agent.retry_after(FIRST_PAUSE_SECONDS)
    await agent.retry_after(FIRST_PAUSE_SECONDS)  # the pause has doubled
    assert [outcome.is_news for outcome in agent.outcomes] == [True, False]

    agent.problem = ""
    agent.admit("returning", "red")
    await agent.retry_after(1000)
    assert agent.scrubbed == [0, 0]  # not under a tenant
    agent.state.unprepare("returning")
    await agent.retry_after(0)
    assert agent.published == [None, None]
    agent.admit("next", "blue")


@in_a_loop
async def test_a_scrub_that_is_cut_short_counts_as_failed(agent, tmp_path):
    agent.visit("red")
    agent.may_end.clear()
    agent.scrub_for("blue")
    await until(lambda: agent.scrubbed)

    successor = Agent(tmp_path)
    assert successor.published[0] == Unscrubbed(domain="red", problem=INTERRUPTED)
    with pytest.raises(UnavailableError, match=INTERRUPTED):
        successor.admit("next", "blue")
    await agent.scrubber.stop()
    await successor.retry_after(FIRST_PAUSE_SECONDS)
    successor.admit("next", "blue")


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe", b'{"version":99}'])
@in_a_loop
async def test_with_a_damaged_record_idle_cards_are_scrubbed_and_tenants_go_on(tmp_path, damage):
    Agent(tmp_path).admit("a", "red")
    (tmp_path / "state/trust/cards.json").write_bytes(damage)
    agent = Agent(tmp_path)
    agent.admit("b", "red")
    await agent.scrub_for("red", cards=(1,))
    assert agent.scrubbed == [1]


def test_no_pod_starts_while_its_domain_cannot_be_recorded(agent, tmp_path):
    (tmp_path / "state/trust/.cards.json.partial").mkdir()
    with pytest.raises(IsADirectoryError):
        agent.admit("a", "red")
    assert agent.state.snapshot().admitted == {}


@in_a_loop
async def test_an_mps_node_changes_its_domain_whole_with_its_daemons_stopped(tmp_path):
    folder, cards = MpsFolder(tmp_path / "run", tmp_path), (uuid(0), uuid(1))
    folder.write(Wishes(cards=dict.fromkeys(cards, LIMITS)))
    serving = DaemonState(earlier_compute_mode=0, limits=LIMITS)
    folder.write(daemons := Daemons(cards=dict.fromkeys(cards, serving)))
    agent = Agent(tmp_path)
    agent.visit("red", mps=True)
    job = agent.scrub_for("blue", cards=(1,), mps=True)
    await until(lambda: folder.read(Wishes).paused == cards)
    assert agent.scrubbed == []
    folder.write(Daemons())
    await until(lambda: folder.read(Wishes) == Wishes(cards=dict.fromkeys(cards, LIMITS)))
    assert agent.scrubbed == [0, 1] and not job.done()
    folder.write(daemons)
    await job


def test_a_pause_does_not_outlive_its_agent(tmp_path):
    folder = MpsFolder(tmp_path / "run", tmp_path)
    folder.write(Wishes(cards={uuid(0): LIMITS}, paused=(uuid(0),)))
    Agent(tmp_path)
    assert folder.read(Wishes) == Wishes(cards={uuid(0): LIMITS})


def test_new_mig_instances_inherit_from_whatever_had_their_memory(tmp_path):
    history = History(tmp_path, {})
    history.follow({"card": ["card"], "other": ["other"]})
    history.note_use(["card", "other"], "red")
    history.follow({"card": ["a", "b"]})
    assert list(map(history.last_domain, ("a", "b", "other"))) == ["red"] * 3
    history.note_scrubbed("a")
    history.note_use(["a"], "blue")
    history.follow({"card": ["b"]})
    history.follow({"card": ["b", "c"]})
    assert all(history.needs_scrub("c", domain) for domain in ("red", "blue", ""))
    assert not history.needs_scrub("b", "red")

    history.follow({"card": ["card"]})
    history.note_scrubbed("card")
    history.follow({"card": ["a"]})
    assert history.last_domain("a") is None


def test_the_stored_record_stays_readable(tmp_path):
    stored = {
        "version": 1,
        "gpus": {"MIG-1": {"card": "GPU-1", "domain": "", "problem": "why"}},
        "dissolved": {"GPU-1": "red"},
    }
    (tmp_path / "trust").mkdir()
    (tmp_path / "trust/cards.json").write_text(json.dumps(stored))
    history = History(tmp_path, {})
    history.follow({"GPU-1": ["MIG-1", "MIG-2"]})
    assert history.unscrubbed() == {"MIG-1": Unscrubbed(domain="", problem="why")}
    assert history.last_domain("MIG-2") == "red"


@pytest.mark.parametrize(
    ("reading", "problem"),
    [
        (Reading(3, 9997), ""),
        (Reading(3, 9997, problem="NVML lists no processes for this card"), ""),
        (Reading(4, 9996, {7: 4}), "process 7 is still on the card"),
        (Reading(400, 9600), "400 MiB of the card is still in use"),
        (Reading(problem="it is lost"), "it is not known whether the card is empty: it is lost"),
    ],
)
def test_when_a_card_counts_as_empty(reading, problem):
    assert why_not_empty(reading) == problem


@pytest.mark.parametrize(("used", "total"), [(36, 4864), (143, 19968), (249, 40320), (249, 81152)])
def test_a_mig_instance_is_empty_with_the_use_that_its_driver_shows_when_idle(used, total):
    assert why_not_empty(Reading(used, total - used), is_instance=True) == ""
    assert "still in use" in why_not_empty(Reading(1000, total - 1000), is_instance=True)


def test_a_scrub_that_had_company_or_left_memory_free_does_not_count():
    assert why_not_covered(Reading(9998, 2, {1: 9998})) == ""
    assert "another process" in why_not_covered(Reading(9998, 2, {1: 9000, 2: 998}))
    assert "6000 MiB was free" in why_not_covered(Reading(4000, 6000, {1: 4000}))
    assert "not known" in why_not_covered(Reading(problem="it is lost"))


def test_what_mps_tenants_leave_is_erased_without_following_their_links(tmp_path):
    folder, precious = MpsFolder(tmp_path / "run", tmp_path), tmp_path / "host/file"
    pipes = folder.daemon(uuid(0)).pipes
    for file in (precious, pipes / "note", folder.shm / ".hidden/note"):
        file.parent.mkdir(parents=True)
        file.touch()
    (folder.shm / "link").symlink_to(precious.parent)
    folder.erase_leavings(uuid(0), was_last=False)
    assert not any(pipes.iterdir()) and any(folder.shm.iterdir())
    folder.erase_leavings(uuid(0), was_last=True)
    assert not any(folder.shm.iterdir()) and precious.exists()
