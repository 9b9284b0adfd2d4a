"""Months and moments as reports write them. All are in UTC."""

import re
from datetime import UTC, datetime

from aliquot.model.errors import BadInputError


def time_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def month_of(seconds: float) -> str:
    return time_text(seconds)[:7]


def parse_month(text: str) -> str:
    if not re.fullmatch("2[0-9]{3}-(0[1-9]|1[0-2])", text):
        raise BadInputError(f"{text[:40]!r} is no month; write one like 2026-09")
    return text


def bounds_of(month: str) -> tuple[float, float]:
    year, number = map(int, month.split("-"))
    following = datetime(year + number // 12, number % 12 + 1, 1, tzinfo=UTC)
    return datetime(year, number, 1, tzinfo=UTC).timestamp(), following.timestamp()
