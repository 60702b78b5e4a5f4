"""Finds dates and times in English and Chinese text, and reads enough of them to compare two."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

_MONTH_NAMES = (
    "January February March April May June July August September October November December".split()
)
_MONTHS = [name[:3] for name in _MONTH_NAMES]
_MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\b\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NUMERALS = "〇一二三四五六七八九"
_COUNT = rf"(?:\d{{1,4}}|[{_NUMERALS}零两十]{{1,4}})"
_HALF = r"[AaPp](?:[Mm]\b|\.[Mm]\.)"
_AFTER_A_MONTH = "|".join(rf"(?<={name} \d)" for name in _MONTH_NAMES + _MONTHS)
DATE_OR_TIME = re.compile(
    rf"\d\d?[:：]\d(?:[:：.]?\d){{0,16}}(?:\s?{_HALF})?|\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}"
    r"|(?<=\d[_ T])\d\d-\d\d-\d\d\b|m=\+\d+\.\d+|\b1\d{15}(?:\d{3})?\b"
    r"|\b20\d{6}(?:[T_ -]?\d{4,6})?(?!\d)|\b1\d{9}\.\d+|\b(?:20\d\d|\d{10,13})\b"
    rf"|{_DAY}[ -](?:of )?{_MONTH}|{_MONTH} {{1,2}}{_DAY}|\d\d?\s?{_HALF}"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?\b"
    rf"|{_COUNT} ?[年月日号时時点點分秒]半?|(?:星期|周)[一二三四五六日天]|[上中下]午|[早晚]上|凌晨"
)
MAY_BE_TIME = re.compile(
    rf"[\d{_NUMERALS}两十](?:[:：]\d|[-/.]\d\d?[-/.]\d|\d{{7}}| ?[月时時点點]|\s?{_HALF}"
    rf"|(?:st|nd|rd|th)?[ -](?:of )?{_MONTH}|{_AFTER_A_MONTH})"
)
"""A quick search, which finds part of every date or time that `read_time` can read."""

_CHINESE_COUNT = re.compile(rf"[{_NUMERALS}零两十]{{1,4}}(?=[年月日号时時点點分秒])")
_EPOCH = re.compile(r"(?<![\d.])(1[6-9]\d{8})(?:\d{3}){0,3}(?!\d)")
_COMPACT = re.compile(r"\b(20\d\d)(\d\d)(\d\d)(?:[T_ -]?(\d\d)(\d\d)(\d\d)?)?(?!\d)")
_TIME = re.compile(
    r"(?<!\d)(\d\d?)(?:[:：](\d\d)(?:[:：](\d\d(?:\.\d+)?))?"
    rf"| ?[时時点點] ?(?:(\d\d?) ?分? ?(?:(\d\d?) ?秒)?)?|(?=\s?{_HALF}))\s?({_HALF})?"
)
_NUMBERED_DATE = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})")
_DASHED_TIME = re.compile(r"(?<=\d[_ T])(\d\d)-(\d\d)-(\d\d)\b")
# A date and a time, with the weekday, zone and punctuation that are printed between and after them.
_JOINS = r"(?:[ ,，_TZ+(（)）-]|at\b|[A-Z]{2,4}\b|[+-]\d{4}\b){0,8}"
_MOMENT = re.compile(rf"(?:{DATE_OR_TIME.pattern})(?:{_JOINS}(?:{DATE_OR_TIME.pattern}))*Z?")
moments_in = _MOMENT.finditer
_CHINESE_DATE = re.compile(r"(?:(\d{4}) ?年)? ?(\d\d?) ?月 ?(\d\d?)")
_NAMED_DATE = re.compile(
    rf"(\d\d?)(?:st|nd|rd|th)?[ -](?:of )?({_MONTH})|({_MONTH}) {{1,2}}(\d\d?)"
)
_YEAR = re.compile(r"\b20\d\d\b")
_AFTERNOON = re.compile(r"下午|晚上")
_ANY_YEAR = 2000


class Time(NamedTuple):
    seconds: float
    """From some beginning that is the same for two texts of one form."""
    has_hour: bool


def read_time(text: str) -> Time | None:
    """The first date and the first time of day in `text`, as one moment."""
    text = _CHINESE_COUNT.sub(_as_digits, text).replace("点半", "点30分")
    text = _DASHED_TIME.sub(r"\1:\2:\3", _COMPACT.sub(_with_separators, text))
    day, of_day = _day(text), _seconds_of_day(text)
    if day is None and of_day is None:
        return Time(int(epoch[1]), True) if (epoch := _EPOCH.search(text)) else None
    return Time((day or 0) * 86_400 + (of_day or 0), of_day is not None)


def _as_digits(count: re.Match[str]) -> str:
    digits = count[0].translate(str.maketrans(_NUMERALS + "零两", "012345678902"))
    tens, has_ten, ones = digits.partition("十")
    return (tens or "1") + (ones.strip("十") or "0") if has_ten else digits


def _with_separators(found: re.Match[str]) -> str:
    parts = found.groups()
    return f"{'-'.join(parts[:3])} {':'.join(filter(None, parts[3:]))}"


def _seconds_of_day(text: str) -> float | None:
    if not (found := _TIME.search(text)):
        return None
    hour, half = int(found[1]), (found[6] or " ")[0].lower()
    if half == "p" or _AFTERNOON.search(text):
        hour = hour % 12 + 12
    elif half == "a" or "凌晨" in text:
        hour %= 12
    return hour * 3600 + int(found[2] or found[4] or 0) * 60 + float(found[3] or found[5] or 0)


def _day(text: str) -> int | None:
    if found := _NUMBERED_DATE.search(text):
        year, month, day = map(int, found.groups())
        if len(found[1]) < 4 and (len(found[3]) < 2 or (len(found[3]) < 4 and "." in found[0])):
            return None  # a version number
        if len(found[1]) < 4:
            # Either order of day and month runs forwards, but for one night a month.
            first, second, year = year, month, day
            month, day = (second, first) if first > 12 else (first, second)
    elif found := _CHINESE_DATE.search(text):
        year, month, day = int(found[1] or _ANY_YEAR), int(found[2]), int(found[3])
    elif found := _NAMED_DATE.search(text):
        year = int(given[0]) if (given := _YEAR.search(text)) else _ANY_YEAR
        month = _MONTHS.index((found[2] or found[3])[:3]) + 1
        day = int(found[1] or found[4])
    else:
        return None
    with suppress(ValueError):
        return date(year, month, day).toordinal()
    return None
