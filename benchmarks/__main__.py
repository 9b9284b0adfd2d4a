"""`python -m benchmarks [NAME...]`. It fails if a target is missed."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.tools.render.text import table
from benchmarks.chaos import long_chaos
from benchmarks.departures import kept_room
from benchmarks.elastic import elastic_slices
from benchmarks.footprint import control_footprint
from benchmarks.guard import guard_speed_and_cost
from benchmarks.hand_off import agent_at_its_limits
from benchmarks.history import history_accuracy, history_speed
from benchmarks.limiter import Comparison
from benchmarks.load import largest_pod, long_queue
from benchmarks.mig import mig_on_demand
from benchmarks.packing import Result, decision_scale, on_the_trace, packing, small_clusters
from benchmarks.parking import parking_cycles, wake_speed
from benchmarks.plan import plan_memory, plan_speed
from benchmarks.scheduler import placement_rate, real_replay
from benchmarks.shares import share_accuracy, urgent_latency
from benchmarks.start_up import start_up
from benchmarks.web import first_view


@contextmanager
def _kept_after_an_error() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="aliquot-bench-"))
    try:
        yield folder
    except Exception as error:
        error.add_note(f"Every program's log is kept in {folder}")
        raise
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder)


def main(names: list[str]) -> int:
    with _kept_after_an_error() as folder:
        (uuid,) = create_driver_root(folder, [parse_card("H100")], "bench")
        environment = using_driver(folder, dict(os.environ))
        comparison = Comparison(folder, environment, uuid)
        benchmarks: dict[str, Callable[[], Result]] = {
            "peer": comparison.against_the_peer,
            "calls": lambda: (comparison.other_calls(), True),
            "shares": lambda: share_accuracy(folder, environment, uuid),
            "priority": lambda: urgent_latency(folder, environment, uuid),
            "start-up": lambda: start_up(environment),
            "guard": lambda: guard_speed_and_cost(folder),
            "hand-off": lambda: agent_at_its_limits(folder),
            "elastic": lambda: elastic_slices(folder),
            "wake": lambda: wake_speed(folder),
            "parking-cycles": parking_cycles,
            "mig": mig_on_demand,
            "plan": lambda: plan_speed(folder),
            "plan-memory": lambda: plan_memory(folder),
            "packing": lambda: on_the_trace(packing),
            "kept-room": lambda: on_the_trace(kept_room),
            "small-clusters": lambda: on_the_trace(small_clusters),
            "decision": decision_scale,
            "footprint": lambda: control_footprint(folder),
            "largest-pod": lambda: largest_pod(folder),
            "queue": lambda: long_queue(folder),
            "rate": lambda: placement_rate(folder),
            "real-replay": lambda: on_the_trace(partial(real_replay, folder)),
            "history": lambda: history_speed(folder),
            "history-accuracy": lambda: history_accuracy(folder),
            "web": lambda: first_view(folder),
            "chaos": lambda: long_chaos(folder),
        }
        if not set(names) <= benchmarks.keys():
            sys.exit(f"choose among: {', '.join(benchmarks)}")
        missed = []
        for name in names or benchmarks:
            rows, is_met = benchmarks[name]()
            print("\n".join(table(rows)), end="\n\n", flush=True)
            missed += [name] * (not is_met)
    print(f"Missed a target: {', '.join(missed)}" if missed else "Every target is met.")
    return bool(missed)


sys.exit(main(sys.argv[1:]))
