"""Where days begin and end in the configured time zone."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo

SLOT_SECONDS = 300
"""Every time zone's midnight falls between two slots."""


def day_of(moment: float, timezone: str) -> date:
    return datetime.fromtimestamp(moment, ZoneInfo(timezone)).date()


def start_of(day: date, timezone: str) -> float:
    return datetime.combine(day, time(), ZoneInfo(timezone)).timestamp()


def same_time_on(day: date, moment: float, timezone: str) -> float:
    zone = ZoneInfo(timezone)
    return datetime.combine(day, datetime.fromtimestamp(moment, zone).time(), zone).timestamp()


def slot_of(moment: float) -> int:
    return int(moment // SLOT_SECONDS)
