"""The history's file, and its one writer.

A round is one transaction, which also moves the time up to which all is counted. So whenever the
process dies, the next one counts nothing twice.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import msgspec

from aliquot.history.rounds import Round, Span
from aliquot.model.calendar import bounds_of, month_of, seconds_of
from aliquot.model.errors import FormatError, UnavailableError

FORMAT = 1
APPLICATION_ID = 0x414C5148  # ALQH
DAY = 86400
MONTHS_KEPT = 13  # before the current one
NEEDS_DAYS = 30
LONGEST_STEP_SECONDS = 180.0  # between two rounds; more is a gap
LONGEST_INTERVAL_SECONDS = 60
# Bounds on what one pod can have stored.
MOST_LABELS = 100
MOST_INCIDENTS = 50  # of each kind
LONGEST_MESSAGE = 600


class Window(NamedTuple):
    step: int
    seconds: int


WINDOWS = {"day": Window(300, DAY), "week": Window(3600, 7 * DAY), "month": Window(DAY, 31 * DAY)}

_BILLED = "booked_memory", "used_memory", "booked_compute", "used_compute"
_Sums = dict[tuple[object, ...], list[float]]  # by primary key


class History:
    """Any thread may read, and one at a time may write."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        self.path = path
        self.clock = clock
        with self._explaining_failures():
            path.touch(0o600)
            self._writer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._writer.close()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """All that is read through it is of one moment."""
        with self._explaining_failures(), closing(sqlite3.connect(self.path)) as database:
            database.executescript("PRAGMA query_only = 1; PRAGMA temp_store = MEMORY; BEGIN")
            yield database

    def where_it_stopped(self) -> tuple[float, set[str]]:
        """The end of the last round, and the UIDs of the pods that ran then."""
        with self.reading() as database:
            return _recorded_until(database), set(_running(database))

    def write(self, counted: Round) -> None:
        with self._explaining_failures(), self._writer as database:
            database.execute("BEGIN IMMEDIATE")
            until = _recorded_until(database)
            if counted.start < until:  # Its predecessor was still writing.
                return
            ids = _write_pods(database, counted, until)
            _write_bills(database, counted, ids)
            _write_points(database, counted, ids, self.clock())
            _write_peaks(database, counted, ids)
            _write_incidents(database, counted)
            longer = "UPDATE coverage SET end = ? WHERE end = ?"
            if not database.execute(longer, (counted.end, counted.start)).rowcount:
                database.execute("INSERT INTO coverage VALUES (?, ?)", counted[:2])
            if counted.end // DAY != until // DAY:
                _forget_the_old(database, counted.end)

    def _prepare(self) -> None:
        questions = "PRAGMA application_id", "PRAGMA user_version", "PRAGMA schema_version"
        owner, version, changes = (self._writer.execute(q).fetchone()[0] for q in questions)
        if not changes:
            schema = resources.files(__package__).joinpath("schema.sql").read_text()
            marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
            self._writer.executescript(f"BEGIN; {schema} {marks} COMMIT")
        elif owner != APPLICATION_ID:
            raise FormatError(f"{self.path} is not aliquot's history; name another file")
        elif version != FORMAT:
            raise FormatError(
                f"{self.path} has format {version}, and this release reads {FORMAT}; "
                "upgrade aliquot"
            )
        self._writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
            "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 67108864"
        )

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise UnavailableError(
                f"{self.path}: {error}; its folder must be writable, and have room"
            ) from error
        except sqlite3.DatabaseError as error:
            raise FormatError(
                f"{self.path} is damaged ({error}); put back a copy, or move it away to start anew"
            ) from error


def _recorded_until(database: sqlite3.Connection) -> float:
    last = database.execute("SELECT end FROM coverage ORDER BY start DESC LIMIT 1").fetchone()
    return float(last[0]) if last else 0.0


def _running(database: sqlite3.Connection) -> dict[str, int]:
    return dict(database.execute("SELECT uid, id FROM pods WHERE end IS NULL"))


def _write_pods(database: sqlite3.Connection, counted: Round, until: float) -> dict[str, int]:
    """Returns their ids, by their UIDs."""
    ids = _running(database)
    for pod, start, _, _ in counted.spans:
        if pod.key not in ids:
            names = pod.key, pod.live.namespace, pod.live.name, pod.workload, pod.live.node
            created = seconds_of(pod.live.created_at) if pod.live.created_at else start
            database.execute(
                "INSERT INTO pods VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL, ?) "
                "ON CONFLICT (uid) DO UPDATE SET end = NULL",
                (*names, start, created),
            )
            found = database.execute("SELECT id FROM pods WHERE uid = ?", (pod.key,))
            (ids[pod.key],) = found.fetchone()
    ends = {span.pod.key: span.end for span in counted.spans}
    database.executemany(
        "UPDATE pods SET end = ? WHERE id = ?",
        ((ends.get(uid, until), ids[uid]) for uid in ids.keys() - counted.running),
    )
    return ids


def _write_bills(database: sqlite3.Connection, counted: Round, ids: Mapping[str, int]) -> None:
    sums: _Sums = {}
    labels = {}
    for month in {month_of(counted.start), month_of(counted.end)}:
        database.execute(
            "INSERT INTO months VALUES (?, ?) "
            "ON CONFLICT (month) DO UPDATE SET simulated = max(simulated, excluded.simulated)",
            (month, counted.simulated),
        )
        for span, seconds in _within(counted.spans, *bounds_of(month)):
            pod, number = span.pod.live, ids[span.pod.key]
            kept = dict(pod.labels[:MOST_LABELS])
            labels[month, pod.namespace, number] = msgspec.json.encode(kept).decode()
            for held in span.holdings:
                of_mib, of_percent = seconds / held.card_mib, seconds * held.part_of_card / 100
                amounts = [
                    held.booked_mib * of_mib,
                    (held.used_mib or 0) * of_mib,
                    held.booked_percent * of_percent,
                    (held.used_percent or 0) * of_percent,
                    held.booked_mib * of_mib * (held.used_mib is None),
                    held.booked_mib * of_mib * (held.used_percent is None),
                ]
                _add(sums, (month, pod.namespace, number, held.model), amounts)
    columns = *_BILLED, "unmeasured", "unmeasured_compute"
    _add_to(database, "bills", "month, namespace, pod, model", columns, sums)
    database.executemany(
        "INSERT INTO labels VALUES (?, ?, ?, ?) ON CONFLICT (month, namespace, pod) "
        "DO UPDATE SET labels = excluded.labels WHERE labels != excluded.labels",
        ((*key, text) for key, text in labels.items()),
    )


def _write_points(
    database: sqlite3.Connection, counted: Round, ids: Mapping[str, int], now: float
) -> None:
    sums: _Sums = {}
    for step, kept_seconds in WINDOWS.values():
        oldest = int(now - kept_seconds) // step * step
        database.execute("DELETE FROM points WHERE step = ? AND time < ?", (step, oldest))
        first = max(oldest, int(counted.start) // step * step)
        for begins in range(first, int(counted.end) + 1, step):
            for span, seconds in _within(counted.spans, begins, begins + step):
                amounts = _point_of(span, seconds)
                _add(sums, (step, begins, ids[span.pod.key]), amounts)
                _add(sums, (step, begins, span.pod.live.namespace), amounts)
    columns = "seconds", "measured_seconds", "compute_measured_seconds", *_BILLED
    _add_to(database, "points", "step, time, subject", columns, sums)


def _point_of(span: Span, seconds: float) -> list[float]:
    """Whole numbers take less room."""
    booked_mib = used_mib = booked_percent = used_percent = has_mib = has_percent = 0
    for held in span.holdings:
        booked_mib += held.booked_mib
        booked_percent += held.booked_percent
        used_mib += held.used_mib or 0
        used_percent += held.used_percent or 0
        has_mib |= held.used_mib is not None
        has_percent |= held.used_percent is not None
    rates = booked_mib, used_mib, booked_percent, used_percent
    return [
        seconds,
        seconds * has_mib,
        seconds * has_percent,
        *[round(rate * seconds) for rate in rates],
    ]


def _write_peaks(database: sqlite3.Connection, counted: Round, ids: Mapping[str, int]) -> None:
    pods = {span.pod.key: span.pod for span in counted.spans}
    watched: dict[str, float] = defaultdict(float)
    for span in counted.spans:
        watched[span.pod.key] += span.end - span.start
    peaks, needs, day = [], [], int(counted.end // DAY)
    for uid, container, peak_mib, needed_mib, from_start in counted.peaks:
        if pod := pods.get(uid):
            peaks.append((ids[uid], container, peak_mib, needed_mib, watched[uid], from_start))
            family = pod.workload or pod.live.name
            needs.append((pod.live.namespace, family, container, day, needed_mib, ids[uid]))
    database.executemany(
        "INSERT INTO peaks VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (pod, container) DO UPDATE SET "
        "peak_mib = max(peak_mib, excluded.peak_mib), "
        "needed_mib = max(needed_mib, excluded.needed_mib), "
        "watched_seconds = watched_seconds + excluded.watched_seconds, "
        "from_start = max(from_start, excluded.from_start)",
        peaks,
    )
    database.executemany(
        "INSERT INTO needs SELECT ?, ?, ?, ?, ?, created FROM pods WHERE id = ? "
        "ON CONFLICT (namespace, family, container, day) "
        "DO UPDATE SET mib = excluded.mib WHERE excluded.mib > mib",
        needs,
    )
    # The workloads of an earlier namespace of that name say nothing of this one's.
    database.executemany(
        "DELETE FROM needs WHERE namespace = ? AND created < ?", counted.namespaces.items()
    )


def _write_incidents(database: sqlite3.Connection, counted: Round) -> None:
    """One that is told again, as after a restart, is stored once."""
    database.executemany(
        "INSERT OR IGNORE INTO incidents SELECT id, ?, ?, ?, namespace FROM pods "
        "WHERE uid = ? AND namespace = coalesce(?, namespace)",
        ((n.kind, n.time, n.message[:LONGEST_MESSAGE], n.uid, n.namespace) for n in counted.notes),
    )
    alike = "incidents WHERE pod = (SELECT id FROM pods WHERE uid = :uid) AND kind = :kind"
    database.executemany(
        f"DELETE FROM {alike} AND (time, message) <= (SELECT time, message FROM {alike} "
        f"ORDER BY time DESC, message DESC LIMIT 1 OFFSET {MOST_INCIDENTS})",
        ({"uid": uid, "kind": kind} for uid, kind in {(n.uid, n.kind) for n in counted.notes}),
    )


def _forget_the_old(database: sqlite3.Connection, now: float) -> None:
    """Months go by their count and not by their age, so that a wrong clock cannot wipe them."""
    database.execute("DELETE FROM needs WHERE day < ?", (now // DAY - NEEDS_DAYS,))
    months = [month for (month,) in database.execute("SELECT month FROM months ORDER BY 1 DESC")]
    if len(months) <= MONTHS_KEPT + 1:
        return
    oldest = months[MONTHS_KEPT]
    for table in ("months", "bills", "labels"):
        database.execute(f"DELETE FROM {table} WHERE month < ?", (oldest,))
    start = bounds_of(oldest)[:1]
    for table in ("peaks", "incidents"):
        gone = "SELECT id FROM pods WHERE end < ?"
        database.execute(f"DELETE FROM {table} WHERE pod IN ({gone})", start)
    for table in ("pods", "coverage"):
        database.execute(f"DELETE FROM {table} WHERE end < ?", start)
    database.execute("UPDATE coverage SET start = :1 WHERE start < :1", {"1": start[0]})


def _within(spans: Sequence[Span], start: float, end: float) -> Iterator[tuple[Span, float]]:
    for span in spans:
        if (seconds := min(span.end, end) - max(span.start, start)) > 0:
            yield span, seconds


def _add(sums: _Sums, key: tuple[object, ...], amounts: list[float]) -> None:
    earlier = sums.get(key)
    sums[key] = [a + b for a, b in zip(earlier, amounts, strict=True)] if earlier else amounts


def _add_to(
    database: sqlite3.Connection, table: str, key: str, columns: Sequence[str], sums: _Sums
) -> None:
    places = ", ".join("?" * (len(key.split()) + len(columns)))
    added = ", ".join(f"{column} = {column} + excluded.{column}" for column in columns)
    database.executemany(
        f"INSERT INTO {table} VALUES ({places}) ON CONFLICT ({key}) DO UPDATE SET {added}",
        ((*found, *amounts) for found, amounts in sums.items()),
    )
