"""The simulator's calls that make MIG instances, and the agent's use of them under crashes."""

import json
import subprocess
import sys

import pytest

from aliquot.local.sim import HEALTHY, install_driver
from aliquot.local.sim_cards import parse_card

PRELUDE = """
import ctypes, json, os, pathlib, sys, pynvml
from aliquot.agent.mig.partitioner import Partitioner, PlaceTakenError
from aliquot.gpu.mig import RefusalError, dividing
from aliquot.gpu.nvml import read_driver
from aliquot.model.on_demand import MigPlace
root, folder = sys.argv[1], pathlib.Path(sys.argv[2])
uuid = read_driver(root).cards[0].uuid
spot = uuid, MigPlace(profile="3g.20gb", start=4, size=4)
def state():
    with dividing(uuid, root) as card:
        return [[i.profile, i.start, len(i.compute_ids)] for i in card.instances()]
def refusal(step):
    try:
        with dividing(uuid, root) as card:
            step(card)
    except RefusalError as error:
        return str(error).removeprefix("NVML answers: ")
def agent():
    return Partitioner(folder, lambda: True)
def look(partitioner):
    return partitioner.look(lambda: read_driver(root), root)
def by_hand(card):
    card.create_compute_instance(card.create_gpu_instance("3g.20gb", 4, 4))
def crashes(step, after):
    '''In a child that ends at once, after so many writes and calls that change the card.'''
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] != 0
    left = [after]
    def counted(call):
        def wrapper(*arguments):
            result = call(*arguments)
            left[0] -= 1
            return result if left[0] else os._exit(9)
        return wrapper
    for name in dir(pynvml):
        if name.startswith("nvml") and ("Create" in name or "Destroy" in name):
            setattr(pynvml, name, counted(getattr(pynvml, name)))
    os.replace = counted(os.replace)
    step(agent())
    os._exit(0)
make = lambda partitioner: partitioner.make("pod", [spot], root)
destroy = lambda partitioner: partitioner.destroy({"pod"}, root)
"""
WHOLE = [["3g.20gb", 4, 1]]


@pytest.fixture
def run(tmp_path):
    root = tmp_path / "driver"
    install_driver(root, [parse_card("A100").with_mig("empty")], HEALTHY)

    def run(script):
        command = sys.executable, "-c", PRELUDE + script, root, tmp_path
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_the_calls_give_nvidias_places_and_errors(run):
    shapes, errors = run("""
with dividing(uuid, root) as card:
    print(json.dumps({s.name: [s.memory_mib, s.size, s.starts] for s in card.shapes()}))
    number = card.create_gpu_instance("3g.20gb", 4, 4)
    card.create_compute_instance(number)
    card.create_gpu_instance("1g.5gb+me", 0, 1)
(device,) = read_driver(root).cards[0].instances
errors = [
    refusal(lambda card: card.create_gpu_instance("3g.20gb", 4, 4)),
    refusal(lambda card: card.create_gpu_instance("3g.20gb", 2, 4)),
    refusal(lambda card: card.create_gpu_instance("1g.5gb+me", 1, 1)),
    refusal(lambda card: card.create_compute_instance(number)),
    refusal(lambda card: card.destroy_gpu_instance(number)),
]
cuda, context = ctypes.CDLL(root + "/usr/lib64/libcuda.so.1"), ctypes.c_void_p()
assert (cuda.cuInit(0), cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0)) == (0, 0)
errors.append(refusal(lambda card: card.destroy_compute_instances(number)))
cuda.cuCtxDestroy_v2(context)
errors.append(refusal(lambda card: card.destroy_compute_instances(number)))
os.remove(root + "/dev/aliquot-sim/mig-monitor")
print(json.dumps([device.profile, *errors]))
""")
    assert shapes == {
        "1g.5gb": [4864, 1, [0, 1, 2, 3, 4, 5, 6]],
        "1g.10gb": [9856, 2, [0, 2, 4, 6]],
        "2g.10gb": [9856, 2, [0, 2, 4]],
        "3g.20gb": [19968, 4, [0, 4]],
        "4g.20gb": [19968, 4, [0]],
        "7g.40gb": [40192, 8, [0]],
    }
    full, in_use = "Insufficient Resources", "In use by another client"
    assert errors == ["3g.20gb", full, "Invalid Argument", full, full, in_use, in_use, None]
    assert run("print(json.dumps(refusal(by_hand)))") == ["Insufficient Permissions"]


def test_an_agent_that_dies_after_any_step_finishes_or_takes_back_its_instance(run):
    outcomes = run("""
for cut, then in ((make, make), (make, destroy), (destroy, destroy), (destroy, make)):
    for after in range(1, 9):
        (make if cut is destroy else destroy)(agent())
        if crashes(cut, after):
            view = look(agent())
            assert not (view.cards[uuid].foreign or view.driver.cards[0].instances)
            then(agent())
            print(json.dumps([then is make, state(), len(agent().entries)]))
""")
    assert len(outcomes) == 2 * 4 + 2 * 3
    assert {json.dumps(each) for each in outcomes} == {
        json.dumps([True, WHOLE, 1]),
        json.dumps([False, [], 0]),
    }


@pytest.mark.parametrize("before", ["", "assert crashes(make, 1)"])
def test_an_instance_that_we_did_not_make_is_never_touched(run, before):
    assert run(f"""
{before}
assert refusal(by_hand) is None
try:
    make(agent())
except PlaceTakenError:
    destroy(agent())
    view = look(agent())
    print(json.dumps([state(), view.cards[uuid].foreign, len(view.driver.cards[0].instances)]))
""") == [[WHOLE, [4, 5, 6, 7], 1]]


def test_a_damaged_record_is_written_again_from_the_pods(run):
    assert run("""
from aliquot.model.assignment import Assignment, Slice
make(agent())
(folder / "mig.json").write_text("{")
assert (partitioner := agent()).is_damaged
piece = Slice(container="main", uuid=uuid, memory_mib=19968, place=spot[1])
partitioner.mend({"pod": Assignment(slices=(piece,))})
print(json.dumps(list(look(agent()).made) == [spot]))
destroy(agent())
print(json.dumps(state()))
""") == [True, []]
