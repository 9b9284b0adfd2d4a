"""Plays a trace of requests to models, each of which is a tenant that can be parked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from aliquot.model.config import Config
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.parking import State
from aliquot.model.quota import PodInfo
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.placement.filter.fit import fit
from aliquot.placement.parking import Tenant, next_moves, turning_points
from aliquot.placement.placer import Placer
from aliquot.placement.state.ledger import NodeInfo
from aliquot.tools.files.text import display_name
from aliquot.tools.render.text import Report
from aliquot.tools.replay.sheets import ANY, Row, read_rows

TIME, SECONDS, MODEL = "gmt_create", "exec_time_seconds", "checkpoint_model_version_id"
MOST_MODELS = 2000
_DECIMAL = re.compile("[0-9]{1,9}[.,][0-9]+")


class Setting(NamedTuple):
    oversell: float
    park_after: int
    slice_mib: int
    card_mib: int
    park_rate: int  # in MiB a second, as the next
    restore_rate: int


class Call(NamedTuple):
    at: float
    seconds: float
    model: str


def read_calls(file: str) -> tuple[list[Call], int]:
    """In order of time, and how many rows name no model or took no time."""
    rows = read_rows(file, TIME, {SECONDS: ANY}, (MODEL,))
    calls = (Call(_time(row), _seconds(row), row.text(MODEL)) for row in rows)
    usable = sorted((each for each in calls if each.model and each.seconds), key=lambda c: c.at)
    if not usable:
        problem = f"no row has both a {MODEL} and an {SECONDS} above 0; check those columns"
        raise BadInputError(f"{display_name(file)}: {problem}")
    if (count := len({each.model for each in usable})) > MOST_MODELS:
        raise BadInputError(f"{display_name(file)}: it has {count} models; keep {MOST_MODELS}")
    return usable, len(rows) - len(usable)


def replay_requests(calls: Sequence[Call], left_out: int, setting: Setting) -> Report:
    """Requests do not slow each other. Every tenant begins parked."""
    models = list(dict.fromkeys(each.model for each in calls))
    cards, plain_cards = (_cards_for(len(models), setting, k) for k in (setting.oversell, 1))
    card_of, by_card = _placed(models, cards, setting), dict[str, list[Call]]()
    for call in calls:
        by_card.setdefault(card_of[call.model], []).append(call)
    played = [_Card(setting).play(its_calls) for its_calls in by_card.values()]
    waits = sorted(wait for card in played for wait in card.waits)
    return {
        "requests": len(calls),
        "leftOut": left_out,
        "tenants": len(models),
        "cards": cards,
        "cardsWithoutParking": plain_cards,
        "density": round(plain_cards / cards, 2),
        "waitingPercent": round(100 * sum(wait > 0 for wait in waits) / len(waits), 2),
        "p99WaitSeconds": round(waits[math.ceil(0.99 * len(waits)) - 1], 1),
        "longestWaitSeconds": round(waits[-1], 1),
        "parks": sum(card.parks for card in played),
        "assumed": {
            "oversell": setting.oversell,
            "parkAfterSeconds": setting.park_after,
            "sliceMiB": setting.slice_mib,
            "cardMiB": setting.card_mib,
            "parkMiBPerSecond": setting.park_rate,
            "restoreMiBPerSecond": setting.restore_rate,
        },
    }


def _seconds(row: Row) -> float:
    text = row.text(SECONDS)
    if row.notation.whole_number(text) is None and _DECIMAL.fullmatch(text):
        return float(text.replace(",", "."))
    return row.number(SECONDS)


def _time(row: Row) -> float:
    try:
        moment = datetime.fromisoformat(row.text(TIME))
    except ValueError as error:
        raise row.error(TIME, "is no time; write one like 2024-11-15 16:57:50") from error
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _request(setting: Setting) -> Request:
    ask, seconds = Ask(memory_mib=setting.slice_mib), setting.park_after
    wanted = ContainerRequest(name="main", form="trace", ask=ask, park_after_seconds=seconds)
    return Request(containers=(wanted,))


def _inventory(name: str, setting: Setting, oversell: float) -> Inventory:
    card = Gpu(uuid=name, index=0, model="GPU", memory_mib=setting.card_mib, oversell=oversell)
    return Inventory(gpus=(card,))


def _cards_for(tenants: int, setting: Setting, oversell: float) -> int:
    node = NodeInfo("", _inventory("", setting, oversell))
    while len(node.pods) < tenants and (given := fit(_request(setting), node)):
        node.book(str(len(node.pods)), given)
    return math.ceil(tenants / len(node.pods))


def _placed(models: list[str], cards: int, setting: Setting) -> dict[str, str]:
    """As the scheduler would, in the order of their first requests."""
    placer, card_of = Placer(Config(oversell=setting.oversell)), {}
    for name in map(str, range(cards)):
        placer.ledger.set_inventory(name, _inventory(name, setting, setting.oversell))
    for model in models:
        pod = PodInfo(model, "", _request(setting))
        best = placer.rank(pod, placer.ledger.nodes.values())[0]
        placer.book(pod, *best)
        card_of[model] = best.node
    return card_of


@dataclass
class _Model:
    tenant: Tenant
    until: float = math.inf  # when its park or its wake ends
    # Each is a request's number and its seconds. Those that are held have since when, too.
    held: list[tuple[int, float, float]] = field(default_factory=list)
    running: list[tuple[int, float]] = field(default_factory=list)  # with when it ends


class _Card:
    def __init__(self, setting: Setting) -> None:
        self.waits: list[float] = []
        self.parks = 0
        self._setting = setting
        self._models: dict[str, _Model] = {}

    def play(self, calls: list[Call]) -> "_Card":
        arrivals, now = calls[::-1], -math.inf
        while arrivals or any(each.held for each in self._models.values()):
            tenants = [each.tenant for each in self._models.values()]
            ends = (each.until for each in self._models.values())
            coming = (*ends, *turning_points(tenants), *(call.at for call in arrivals[-1:]))
            now = min(time for time in coming if time > now)
            for model in (each for each in self._models.values() if each.until <= now):
                self._finish(model, now)
            while arrivals and arrivals[-1].at <= now:
                self._arrive(arrivals.pop())
            while self._move(now):
                pass
        return self

    def _arrive(self, call: Call) -> None:
        if call.model not in self._models:
            sizes = self._setting.slice_mib, State.PARKED, self._setting.park_after
            self._models[call.model] = _Model(Tenant(call.model, *sizes))
        self.waits.append(0)
        self._serve(self._models[call.model], len(self.waits) - 1, call.seconds, call.at)

    def _serve(self, model: _Model, number: int, seconds: float, now: float) -> None:
        tenant = model.tenant
        if tenant.state == State.RUNNING:
            model.running = [each for each in model.running if each[1] > now]
            model.running.append((number, now + seconds))
            model.tenant = tenant._replace(active_at=max(tenant.active_at, now + seconds))
        else:
            model.held.append((number, seconds, now))
            model.tenant = tenant._replace(wished_at=model.held[0][2])

    def _move(self, now: float) -> bool:
        tenants = [each.tenant for each in self._models.values()]
        moves = next_moves(tenants, self._setting.card_mib, now)
        if moves.wake:
            self._begin(self._models[moves.wake], State.WAKING, self._setting.restore_rate, now)
        if moves.park:
            self.parks += 1
            self._begin(
                model := self._models[moves.park], State.PARKING, self._setting.park_rate, now
            )
            for number, ends_at in (each for each in model.running if each[1] > now):
                self._serve(model, number, ends_at - now, now)  # It is held up in mid-request.
            model.running = []
        return bool(moves.wake or moves.park)

    def _begin(self, model: _Model, state: State, rate: int, now: float) -> None:
        model.tenant, model.until = (
            model.tenant._replace(state=state),
            now + model.tenant.mib / rate,
        )

    def _finish(self, model: _Model, now: float) -> None:
        model.until = math.inf
        if model.tenant.state == State.PARKING:
            model.tenant = model.tenant._replace(state=State.PARKED)
            return
        awake = model.tenant._replace(state=State.RUNNING, wished_at=None)
        model.tenant = awake._replace(active_at=now, woken_at=now)
        held, model.held = model.held, []
        for number, seconds, since in held:
            self.waits[number] += now - since
            self._serve(model, number, seconds, now)
