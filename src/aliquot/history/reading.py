"""The reports that the history gives."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from aliquot.history.store import LONGEST_STEP_SECONDS, WINDOWS, History
from aliquot.model.calendar import bounds_of, month_of, parse_month, time_text
from aliquot.model.errors import BadInputError
from aliquot.queries.history import (
    LABEL_PREFIX,
    Gap,
    Hours,
    Incident,
    MonthUsage,
    Peak,
    Peaks,
    PodRecord,
    Point,
    Recording,
    Timeline,
    parse_grouping,
)

MOST_ROWS = 100_000
MOST_LISTED = 200  # pods or incidents

_SUMS = (
    "total(booked_memory), total(used_memory), total(booked_compute), total(used_compute), "
    "total(unmeasured), total(unmeasured_compute), count(DISTINCT bills.pod)"
)
_PODS_SINCE = "SELECT id FROM pods WHERE namespace = :namespace AND created >= :since"
_Times = Sequence[tuple[float, float]]


class LocalHistory:
    """A HistorySource for the process that has the file.

    It shows nothing of the pods that were created before what `since` gives for their namespace.
    """

    def __init__(
        self, history: History, since: Callable[[str | None], float] = lambda namespace: 0
    ) -> None:
        self._history = history
        self._since = since

    async def month(self, month: str | None, by: str, namespace: str | None) -> MonthUsage:
        since = self._since(namespace)
        return await asyncio.to_thread(month_usage, self._history, month, by, namespace, since)

    async def timeline(self, namespace: str, pod: str | None, window: str) -> Timeline:
        since = self._since(namespace)
        return await asyncio.to_thread(timeline, self._history, namespace, pod, window, since)

    async def peaks(self, namespace: str | None) -> Peaks:
        return await asyncio.to_thread(peaks, self._history, namespace, self._since(namespace))

    async def recording(self) -> Recording:
        return await asyncio.to_thread(recording, self._history)


def recording(history: History) -> Recording:
    until, _ = history.where_it_stopped()
    is_recording = history.clock() - until <= LONGEST_STEP_SECONDS
    return {"until": time_text(until) if until else None, "isRecording": is_recording}


def month_usage(
    history: History, month: str | None, by: str, namespace: str | None, since: float = 0
) -> MonthUsage:
    now = history.clock()
    month, key = parse_month(month or month_of(now)), parse_grouping(by).removeprefix(LABEL_PREFIX)
    start, end = bounds_of(month)
    if start > now:
        raise BadInputError(f"{month} has not begun; this month is {month_of(now)}, in UTC")
    end = min(end, now)
    name, source = by, "bills"
    if key != by:
        name = "json_extract(labels, :path)"
        source = "bills LEFT JOIN labels USING (month, namespace, pod)"
    chosen = "WHERE month = :month" + " AND namespace = :namespace" * bool(namespace)
    chosen += f" AND pod IN ({_PODS_SINCE})" * bool(since)
    given = {"month": month, "namespace": namespace, "since": since, "path": f'$."{key}"'}
    with history.reading() as database:
        rows = database.execute(
            f"SELECT {name}, {_SUMS} FROM {source} {chosen} GROUP BY 1 LIMIT {MOST_ROWS + 1}", given
        ).fetchall()
        if len(rows) > MOST_ROWS:
            raise BadInputError(f"{by} has over {MOST_ROWS} values; name a namespace, or another")
        total = [sum(row[column] for row in rows) for column in range(1, 8)]
        if by == "model":  # A pod can have cards of two.
            (total[-1],) = database.execute(
                f"SELECT count(*) FROM labels {chosen}", given
            ).fetchone()
        latest = f"SELECT namespace, pod FROM bills {chosen} ORDER BY pod DESC LIMIT {MOST_LISTED}"
        keys = database.execute(
            f"SELECT key FROM ({latest}) CROSS JOIN labels USING (namespace, pod), "
            "json_each(labels.labels) WHERE month = :month "
            f"GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_LISTED}",
            given,
        ).fetchall()
        months = dict(database.execute("SELECT month, simulated FROM months ORDER BY 1"))
        gaps = _gaps(_coverage(database, start, end), start, end, now)
    rows.sort(key=lambda row: (-row[1], row[0] or ""))
    return {
        "simulated": bool(months.get(month)),
        "month": month,
        "by": by,
        "namespace": namespace,
        "start": time_text(start),
        "end": time_text(end),
        "rows": [{"name": row[0], **_hours(row[1:])} for row in rows],
        "total": _hours(total),
        "gaps": gaps,
        "months": list(months),
        "labelKeys": [each for (each,) in keys],
    }


def timeline(
    history: History, namespace: str, pod: str | None, window: str, since: float = 0
) -> Timeline:
    """A pod's name stands for every pod that has had it."""
    if window not in WINDOWS:
        raise BadInputError(f"{window[:40]!r} is no window; write one of {', '.join(WINDOWS)}")
    (step, seconds), now = WINDOWS[window], history.clock()
    start = int(now - seconds) // step * step + step
    given = {"namespace": namespace, "pod": pod, "start": start, "since": since}
    with history.reading() as database:
        ids, pods = _pods(database, given)
        coverage = _coverage(database, start, now)
        times = range(start, int(now) + 1, step)
        points = list(_points(database, ids if pod else None, given, times, coverage))
        (simulated,) = database.execute("SELECT max(simulated) FROM months").fetchone()
        incidents = _incidents(database, given)
    return {
        "simulated": bool(simulated),
        "namespace": namespace,
        "pod": pod,
        "window": window,
        "stepSeconds": step,
        "points": points,
        "gaps": _gaps(coverage, start, now, now),
        "incidents": incidents,
        "pods": pods,
    }


def peaks(history: History, namespace: str | None, since: float = 0) -> Peaks:
    of_family = (
        "SELECT max(mib) FROM needs WHERE needs.namespace = pods.namespace "
        "AND family = coalesce(nullif(workload, ''), name) AND needs.container = peaks.container"
    )
    with history.reading() as database:
        rows = database.execute(
            f"SELECT uid, container, peak_mib, max(needed_mib, coalesce(({of_family}), 0)), "
            "watched_seconds, from_start FROM pods CROSS JOIN peaks ON pod = id WHERE end IS NULL "
            "AND created >= :since" + " AND namespace = :namespace" * bool(namespace),
            {"namespace": namespace, "since": since},
        )
        found = [
            Peak(
                uid=uid,
                container=container,
                peakMiB=peak_mib,
                neededMiB=needed_mib,
                watchedSeconds=round(watched),
                watchedFromStart=bool(from_start),
            )
            for uid, container, peak_mib, needed_mib, watched, from_start in rows
        ]
    return {"peaks": found}


def _hours(sums: Sequence[Any]) -> Hours:
    hours = (round(seconds / 3600, 4) for seconds in sums[:-1])
    booked, used, booked_compute, used_compute, unmeasured, unmeasured_compute = hours
    return {
        "bookedMemoryGpuHours": booked,
        "usedMemoryGpuHours": used,
        "bookedComputeGpuHours": booked_compute,
        "usedComputeGpuHours": used_compute,
        "unmeasuredGpuHours": unmeasured,
        "unmeasuredComputeGpuHours": unmeasured_compute,
        "pods": sums[-1],
    }


def _coverage(database: sqlite3.Connection, start: float, end: float) -> _Times:
    query = "SELECT start, end FROM coverage WHERE end >= ? AND start <= ? ORDER BY 1"
    return database.execute(query, (start, end)).fetchall()


def _gaps(coverage: _Times, start: float, end: float, now: float) -> list[Gap]:
    """The time since the last round is none, as long as the next round can still count it."""
    froms, tos = [start, *(each[1] for each in coverage)], [*(each[0] for each in coverage), end]
    if coverage and now - froms[-1] <= LONGEST_STEP_SECONDS:
        tos[-1] = froms[-1]
    pairs = zip(froms, tos, strict=True)
    return [Gap(start=time_text(a), end=time_text(b)) for a, b in pairs if a < b]


def _pods(database: sqlite3.Connection, given: dict[str, Any]) -> tuple[list[int], list[PodRecord]]:
    select = (
        "SELECT id, uid, name, workload, node, start, end, "
        "(SELECT max(peak_mib) FROM peaks WHERE pod = id) FROM pods "
        "WHERE namespace = :namespace AND created >= :since"
    ) + " AND name = :pod" * bool(given["pod"])
    rows = database.execute(f"{select} AND end IS NULL ORDER BY id DESC LIMIT {MOST_LISTED}", given)
    found = rows.fetchall()
    ended = f"{select} AND end >= :start ORDER BY end DESC LIMIT {MOST_LISTED - len(found)}"
    found = sorted([*found, *database.execute(ended, given)], reverse=True)
    return [row[0] for row in found], [
        PodRecord(
            uid=uid,
            name=name,
            workload=workload,
            node=node,
            start=time_text(start),
            end=time_text(end) if end else None,
            peakMiB=peak_mib,
        )
        for _, uid, name, workload, node, start, end, peak_mib in found
    ]


def _points(
    database: sqlite3.Connection,
    ids: list[int] | None,
    given: dict[str, Any],
    times: range,
    coverage: _Times,
) -> Iterator[Point]:
    """Of these pods, or else of the namespace."""
    query = (
        "SELECT total(seconds), total(measured_seconds), total(compute_measured_seconds), "
        "total(booked_memory), total(used_memory), total(booked_compute), total(used_compute) "
        "FROM points "
        "WHERE step = :step AND time = :time AND subject IN ({})"
    )
    for begins in times:
        ends = begins + times.step
        covered = sum(max(0, min(end, ends) - max(start, begins)) for start, end in coverage)
        if not covered and coverage and begins == times[-1] and coverage[-1][1] >= times[-2]:
            continue  # Its first round is yet to come.
        if ids is not None:
            subjects = ", ".join(map(str, ids))
        elif begins >= given["since"]:
            subjects = ":namespace"
        else:  # The sums under its name have an earlier namespace's pods in them.
            subjects = _PODS_SINCE if ends > given["since"] else ""
        at = {"step": times.step, "time": begins}
        sums = database.execute(query.format(subjects), given | at).fetchone()
        seconds, measured, timed, booked, used, booked_compute, used_compute = sums
        if ids is None or not seconds:
            measured, timed = (covered if each or not seconds else 0 for each in (measured, timed))
            seconds = covered
        yield {
            "time": time_text(begins),
            "bookedMiB": round(booked / seconds) if seconds else None,
            "usedMiB": round(used / measured) if measured else None,
            "bookedComputePercent": round(booked_compute / seconds) if seconds else None,
            "usedComputePercent": round(used_compute / timed) if timed else None,
        }


def _incidents(database: sqlite3.Connection, given: dict[str, Any]) -> list[Incident]:
    """A workload's name, such as job/train, finds those of its pods."""
    rows = database.execute(
        "SELECT time, uid, name, workload, kind, message FROM incidents CROSS JOIN pods "
        "ON pod = id WHERE incidents.namespace = :namespace AND time >= :start "
        "AND created >= :since "
        f"AND (:pod IS NULL OR :pod IN (name, workload)) ORDER BY time DESC LIMIT {MOST_LISTED}",
        given,
    )
    return [
        Incident(
            time=time_text(time),
            uid=uid,
            namespace=given["namespace"],
            pod=name,
            workload=workload,
            kind=kind,
            message=message,
        )
        for time, uid, name, workload, kind, message in rows
    ]
