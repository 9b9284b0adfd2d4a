import os
import sys
import tempfile
from pathlib import Path

from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import parse_card
from aliquot.views.text import table
from benchmarks.limiter import Comparison
from benchmarks.start_up import start_up


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (uuid,) = create_driver_root(Path(folder), [parse_card("H100")], "bench")
        environment = using_driver(Path(folder), dict(os.environ))
        comparison = Comparison(Path(folder), environment, uuid)
        compared, beats_the_peer = comparison.against_the_peer()
        started, starts_quickly = start_up(environment)
        tables = (compared, comparison.other_calls(), started)
    print("\n\n".join("\n".join(table(rows)) for rows in tables))
    return 0 if beats_the_peer and starts_quickly else 1


sys.exit(main())
