"""The history of use: what is counted, what is kept, and what is advised from it."""

import csv
import io
import sqlite3
from contextlib import closing

import pytest
from msgspec import structs

from aliquot.history.reading import month_usage, peaks, recording, timeline
from aliquot.history.recorder import Recorder
from aliquot.history.store import MOST_INCIDENTS, History
from aliquot.model.calendar import bounds_of, time_text
from aliquot.model.errors import BadInputError, FormatError, UnavailableError
from aliquot.model.inventory import Gpu, Instance
from aliquot.queries.usage import advised
from aliquot.queries.waste import waste_report
from aliquot.tools.usage.text import usage_csv, usage_text
from tests.support.history import (
    DAY,
    END,
    FIGURES,
    HOUR,
    MONTH,
    NODE,
    START,
    Played,
    booked,
    play_month,
    tenant_of,
    usage_of,
)


@pytest.fixture
def played(tmp_path):
    return Played(tmp_path / "history.db")


def report(played, by="namespace", namespace=None, month=MONTH):
    return month_usage(played.history, month, by, namespace)


def hours(played, key="bookedMemoryGpuHours", **choice):
    return {row["name"]: row[key] for row in report(played, **choice)["rows"]}


@pytest.mark.slow
def test_seeded_days_of_pods_and_restarts_are_within_a_percent_of_the_truth(tmp_path):
    """`make bench ARGS=history-accuracy` plays a whole month."""
    month = play_month(tmp_path / "history.db", seed=1, days=3, at_once=8, step=60)
    assert month.restarts > 5
    for by, truth in month.truth.items():
        found = month_usage(month.history, MONTH, by, None)
        assert found["gaps"] == [] and len(found["rows"]) == len(truth)
        for row in found["rows"]:
            assert {k: row[k] for k in FIGURES} == pytest.approx(dict(truth[row["name"]]), rel=0.01)


def test_a_gpu_hour_is_a_whole_cards_memory_or_time_for_an_hour(played):
    instance = Instance(profile="1g.6gb", number=0, card_mib=24000)
    part = Gpu(uuid="MIG-a", index=2, model="A30", memory_mib=6000, mig=instance)
    played.recorder.see_node(NODE._replace(inventory=structs.replace(NODE.inventory, gpus=(part,))))
    share = played.start(booked("a", 6000, "share", compute_percent=30))
    played.start(booked("b", 80000, "whole", "GPU-b", whole=True))
    played.start(booked("c", 6000, "mig", "MIG-a", whole=True))
    played.run(2 * HOUR, tenant_of(share, 3000, 10))
    assert {row["name"]: [row[key] for key in FIGURES] for row in report(played)["rows"]} == {
        "whole": [2, 0, 2, 0],
        "mig": [0.5, 0, 0.5, 0],
        "share": [0.5, 0.25, 0.6, 0.2],
    }
    assert hours(played, "unmeasuredGpuHours") == {"whole": 2, "mig": 0.5, "share": 0}
    assert hours(played, by="model") == {"H100": 2, "A30": 1}
    assert "No agent could tell the use of 2.50 booked GPU-hours." in usage_text(report(played))


def test_compute_that_nvml_does_not_tell_is_not_taken_for_none(played):
    blind, idle = (played.start(booked(name, 12000, name)) for name in ("blind", "idle"))
    played.run(2 * HOUR, tenant_of(blind, 6000, None), tenant_of(idle, 6000, 0))
    assert hours(played, "unmeasuredComputeGpuHours") == {"blind": 1, "idle": 0}
    assert hours(played, "unmeasuredGpuHours") == {"blind": 0, "idle": 0}
    assert "Compute use is left out for 1.00 booked" in str(usage_text(report(played)))
    for name, percent in (("blind", None), ("idle", 0)):
        for subject in (None, name):
            point = timeline(played.history, name, subject, "day")["points"][-2]
            assert (point["usedMiB"], point["usedComputePercent"]) == (6000, percent)


def test_a_pod_between_two_rounds_is_counted_and_a_month_ends_at_midnight(tmp_path):
    played = Played(tmp_path / "history.db", END - 60)
    played.now += 24
    played.start(booked("brief", 24000))
    played.now += 72
    played.end("brief")
    played.run(24, step=24)
    assert hours(played) == hours(played, month="2026-10") == {"team": 0.01}


def test_a_nodes_cards_are_known_until_its_last_pod_has_gone(played):
    played.start(booked("a", 12000))
    played.recorder.forget_node("n1")
    played.run(HOUR)
    played.end("a")
    played.run(120)
    assert hours(played, by="model") == {"A30": 0.5} and not played.recorder._gpus


def test_a_restart_counts_nothing_twice_and_a_long_absence_is_a_gap(played):
    pod = played.start(booked("a", 24000))
    played.run(HOUR)
    for _ in range(30):
        played.now += 120
        played.restart()
        played.restart()
    assert hours(played) == {"team": 2} and report(played)["gaps"] == []
    played.now += 5 * HOUR
    gap = {"start": time_text(START + 2 * HOUR), "end": time_text(START + 7 * HOUR)}
    assert report(played)["gaps"] == [gap]
    played.restart()
    played.run(HOUR, tenant_of(pod, 100))
    assert hours(played) == {"team": 3} and report(played)["gaps"] == [gap]
    assert "from 2026-09-01 02:00 to 2026-09-01 07:00 (5 h)" in usage_text(report(played))[-2]
    assert next(csv.DictReader(io.StringIO(usage_csv(report(played)))))["gapHours"] == "5.0"
    for name in (None, "a"):
        points = timeline(played.history, "team", name, "week")["points"]
        since = [(p["bookedMiB"], p["usedMiB"]) for p in points if p["time"] >= time_text(START)]
        assert since == [*[(24000, None)] * 2, *[(None, None)] * 5, (24000, 100)]


def test_neither_a_second_recorder_nor_a_clock_that_is_set_back_counts_an_hour_again(played):
    pod = played.start(booked("a", 24000))
    played.run(HOUR)
    second = Recorder(History(played.path, lambda: played.now))
    second.see_node(NODE)
    second.see_pod("a", pod, played.now)
    for _ in range(30):
        played.run(120)
        second.record(played.now, usage_of())
    played.now -= HOUR
    played.run(2 * HOUR)
    assert hours(played) == {"team": 3}


def test_a_round_that_cannot_be_written_is_a_gap(played):
    played.start(booked("a", 24000))
    played.run(HOUR)
    played.history._writer.execute("PRAGMA query_only = 1")
    with pytest.raises(UnavailableError, match="must be writable"):
        played.run(120)
    played.history._writer.execute("PRAGMA query_only = 0")
    played.run(HOUR)
    assert hours(played) == {"team": 2} and len(report(played)["gaps"]) == 1


def test_labels_group_pods_and_a_namespace_sees_only_its_own(played):
    key = "hub.jupyter.org/username"
    played.start(booked("a", 12000, labels={key: "ada"}))
    played.start(booked("b", 6000))
    played.start(booked("c", 24000, "other", labels={key: "eve", "secret": "x"}))
    played.run(HOUR)
    assert hours(played, by=f"label:{key}") == {"eve": 1, "ada": 0.5, None: 0.25}
    played.start(booked("b", 6000, labels={key: "ada"}))
    played.run(HOUR)
    own = report(played, f"label:{key}", "team")
    assert [(r["name"], r["bookedMemoryGpuHours"], r["pods"]) for r in own["rows"]] == [
        ("ada", 1.5, 2)
    ]
    assert own["labelKeys"] == [key] and own["total"]["bookedMemoryGpuHours"] == 1.5
    assert {peak["uid"] for peak in peaks(played.history, "team")["peaks"]} <= {"a", "b"}
    assert timeline(played.history, "team", "c", "day")["pods"] == []


def test_a_new_namespace_inherits_nothing_from_an_earlier_one_of_its_name(played):
    old = played.start(booked("secret", 12000, labels={"secret": "x"}, name="lab"))
    played.recorder.note("secret", START + 1, "refused", "secret")
    played.run(HOUR + 1440, tenant_of(old, 9000))
    played.end("secret")
    played.run(360)
    created = played.now
    played.recorder.see_namespace("team", created)
    new = played.start(booked("new", 6000, name="lab"))
    played.run(HOUR // 2, tenant_of(new, 500))
    for by in ("namespace", "model", "label:secret"):
        own = month_usage(played.history, MONTH, by, "team", created)
        assert (own["total"]["bookedMemoryGpuHours"], own["total"]["pods"]) == (0.125, 1)
        assert own["labelKeys"] == []
    for name, booked_mib in ((None, 3000), ("lab", 6000)):
        past = timeline(played.history, "team", name, "week", created)
        assert "secret" not in str(past) and len(past["pods"]) == 1
        assert [p["bookedMiB"] for p in past["points"] if p["bookedMiB"]] == [booked_mib]
    assert [peak["neededMiB"] for peak in peaks(played.history, None)["peaks"]] == [500]
    assert hours(played, namespace="team") == {"team": 0.825}


def test_it_says_when_it_no_longer_records(played):
    assert recording(played.history)["isRecording"]
    played.now += HOUR
    assert recording(played.history) == {"until": time_text(START), "isRecording": False}


@pytest.mark.parametrize(
    ("label", "cell"),
    [('=1+1,"x"\n', '\'=1+1,"x"\\n'), ("007", "'007"), ("1e5", "'1e5"), ("42", "42")],
)
def test_a_name_stays_text_in_a_spreadsheet(played, label, cell):
    played.start(booked("a", 100, labels={"k": label}))
    played.run(120)
    (row,) = csv.DictReader(io.StringIO(usage_csv(report(played, "label:k"))))
    assert row["label:k"] == cell


@pytest.mark.parametrize(
    ("month", "by", "said"),
    [
        ("2026-13", "model", "is no month"),
        ("2027-01", "model", "has not begun"),
        (MONTH, "pod", "nothing to group by"),
        (MONTH, 'label:a"', "nothing to group by"),
    ],
)
def test_a_bad_question_is_refused(played, month, by, said):
    with pytest.raises(BadInputError, match=said):
        report(played, by, month=month)


def test_thirteen_months_are_kept_beside_the_current_one(played):
    months = [f"{2026 + (8 + n) // 12}-{(8 + n) % 12 + 1:02}" for n in range(16)]
    for month in months:
        played.now = bounds_of(month)[0]
        played.restart()
        played.run(120, tenant_of(played.start(booked(month, 24000)), 1))
        played.end(month)
        played.run(120)
    assert report(played)["months"] == months[2:]
    assert [bool(hours(played, month=month)) for month in months] == [False] * 2 + [True] * 14
    with played.history.reading() as database:
        for table in ("pods", "peaks", "labels", "coverage"):
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (14,)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("user_version = 2", "has format 2"),
        ("application_id = 1", "not aliquot's"),
        ("", "damaged"),
    ],
)
def test_a_file_that_it_cannot_read_is_named_and_left_as_it_is(played, change, said):
    played.history.close()
    if change:
        with closing(sqlite3.connect(played.path)) as database:
            database.execute(f"PRAGMA {change}")
    else:
        played.path.write_bytes(b"not a database" * 100)
    before = played.path.read_bytes()
    with pytest.raises(FormatError, match=said):
        History(played.path)
    assert played.path.read_bytes() == before


def test_incidents_are_stored_once_bounded_and_only_from_the_pods_own_namespace(played):
    played.start(booked("a", 1000, workload="job/train"))
    played.now += 1
    played.start(booked("a", 2000, workload="job/train"))
    for _ in range(2):
        played.recorder.note("a", START + 2, "preempted", "Evicted.", "team")
        played.recorder.note("a", START + 3, "killed", "Forged.", "other")
        played.run(120)
    for name in (None, "a", "job/train"):
        found = timeline(played.history, "team", name, "day")["incidents"]
        assert [each["message"] for each in found] == [
            "Evicted.",
            "The booking of container main went from 1000 MiB to 2000 MiB.",
        ]
    for number in range(2 * MOST_INCIDENTS):
        played.recorder.note("a", START + 10 + number, "refused", str(number))
    played.run(120)
    found = timeline(played.history, "team", "a", "day")["incidents"]
    assert len(found) == MOST_INCIDENTS + 2 and found[0]["message"] == str(2 * MOST_INCIDENTS - 1)


def advice(played, pod, **told):
    """After the agent has restarted, and has seen only 500 MiB."""
    quiet = tenant_of(pod, 500, enoughSoFarMiB=768, watchedFromStart=False) | told
    played.run(HOUR, quiet)
    advised(usage_of(quiet), peaks(played.history, "team"))
    return quiet["peakMiB"], quiet["enoughMiB"]


def test_advice_rests_on_a_peak_that_the_agent_has_forgotten(played):
    notebook = played.start(booked("notebook", 16384))
    played.run(120, tenant_of(notebook, 5278))
    assert advice(played, notebook) == (5278, 6400)


def test_advice_knows_a_pods_forerunners_and_what_it_was_refused(played):
    for uid, settings in (("a", {"name": "jupyter-ada"}), ("b", {"workload": "deployment/web"})):
        played.run(120, tenant_of(played.start(booked(uid, 16384, **settings)), 5278))
        played.end(uid)
        played.run(120)
        successor = played.start(booked(f"{uid}2", 16384, **settings))
        assert advice(played, successor, watchedFromStart=True) == (500, 6400)
    refused = played.start(booked("refused", 16384))
    assert advice(played, refused, watchedFromStart=True, refusedMiB=20000) == (500, None)


def test_a_pod_whose_start_nobody_saw_gets_no_advice_for_a_day(played):
    pod = played.start(booked("old", 16384))
    assert advice(played, pod) == (500, None)
    played.run(DAY, tenant_of(pod, 500, watchedFromStart=False), step=180)
    assert advice(played, pod) == (500, 768)


def test_waste_is_listed_largest_first_with_its_remedy():
    pods = {
        booked("notebook", 8000): {"idleSeconds": 3 * HOUR},
        booked("web-1", 6000, workload="deployment/$(web)"): {"idleSeconds": HOUR},
        booked("large", 16000): {"enoughMiB": 6400, "idleSeconds": 60},
        booked("card", 24000, workload="statefulset/db", whole=True): {"enoughMiB": 1024},
        booked("unstarted", 4000): {"enoughMiB": 512, "peakMiB": 0},
        booked("right", 4000): {"idleSeconds": None},
    }
    usage = usage_of(*(tenant_of(pod, 500, **told) for pod, told in pods.items()))
    waste = waste_report(usage, pods)
    assert [(each["wastedMiB"], each["command"][:60]) for each in waste["slices"]] == [
        (22976, "kubectl edit statefulset/db -n team"),
        (9600, "aliquot resize large -c main --memory 6400Mi -n team"),
        (8000, "kubectl delete pod notebook -n team"),
        (6000, """kubectl patch 'deployment/$(web)' -p '{"spec": {"template": """),
    ]
    assert waste["wastedMiB"] == 46576
