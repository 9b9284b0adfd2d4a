"""The report is written again after each result, so an interrupted run loses nothing."""

import time
from collections import Counter

from aliquot.host.files import write_atomically


class Report:
    def __init__(self, path, rig):
        self._path, self._rig = path, rig
        self._results, self._changes, self._observations = [], [], 0
        path.parent.mkdir(parents=True, exist_ok=True)
        self._write()

    @property
    def has_failures(self):
        return any(verdict == "FAIL" for _, verdict, *_ in self._results)

    def add_result(self, name, verdict, detail, seconds):
        self._results.append((name, verdict, f"{seconds:.0f}", detail))
        self._write()
        print(f"{verdict:8} {name}: {detail}", flush=True)

    def add_observations(self, count, changes):
        """Each change is an observation, its two values, and the simulator's file."""
        self._observations += count
        self._changes += changes

    def finish(self):
        for observation, simulated, real, file in self._changes:
            print(f"Change {file}: {observation} should be {real}, not {simulated}")
        counts = Counter(verdict for _, verdict, *_ in self._results)
        summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        print(f"{summary}; {len(self._changes)} changes to the simulator. See {self._path}")

    def _write(self):
        rig = self._rig
        lines = [
            f"# aliquot on {rig.model}{' (simulated)' if rig.simulated else ''}",
            "",
            f"Driver {rig.driver_version}, {time.strftime('%F')}.",
            "",
            *_table(["Case", "Result", "Seconds", "Detail"], self._results),
            "",
            f"## To change in the simulator: {len(self._changes)} of {self._observations}",
            "",
            *_table(["Observation", "From", "To", "In"], self._changes),
        ]
        write_atomically(self._path, "\n".join([*lines, ""]).encode())


def _table(head, rows):
    cells = [[" ".join(str(cell).replace("|", "/").split()) for cell in row] for row in rows]
    return [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *cells)]
