from datetime import datetime, timedelta

import pytest

from tokenweir_policies.text.times import DATE_OR_TIME, MAY_BE_TIME, read_time

FORMS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S.%f+08:00",
    "%Y/%m/%d %H:%M",
    "%m/%d/%Y, %I:%M:%S %p",
    "%A, %B %-d, %Y at %-I:%M %p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %e %H:%M:%S %Y",
    "%d-%b-%Y %H:%M",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%s",
    "%s.%f",
    "%Y年%-m月%-d日 %H:%M",
    "%Y年%m月%d日%H时%M分%S秒",
    "%Y 年 %-m 月 %-d 日 %H：%M",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("start", ["2027-01-04 09:58", "2027-02-09 11:59", "2026-12-31 23:59"])
def test_a_clock_advances_and_keeps_its_form(form, start):
    first = datetime.fromisoformat(start)
    texts = [f"Now: {each.strftime(form)}." for each in (first, first + timedelta(minutes=3))]
    before, after = map(read_time, texts)
    assert after.seconds - before.seconds == 180
    assert len({DATE_OR_TIME.sub("", text) for text in texts}) == 1
    assert all(map(MAY_BE_TIME.search, texts))


@pytest.mark.parametrize(
    ("before", "after", "minutes"),
    [
        ("现在是上午十一点五十八分", "现在是下午一点半", 92),
        ("二〇二七年一月四日 晚上11点", "二〇二七年一月五日 凌晨12点5分", 65),
        ("It is 11 a.m.", "It is 12:05 p.m.", 65),
        ("Today is January 31st, 2027", "Today is February 1st, 2027", 1440),
        ("Date: 13.01.2027", "Date: 14.01.2027", 1440),
        ("Today is 9 March", "Today is 10 March", 1440),
        ("Today is March 9", "Today is March 10", 1440),
    ],
)
def test_spoken_forms(before, after, minutes):
    assert read_time(after).seconds - read_time(before).seconds == 60 * minutes
    assert DATE_OR_TIME.sub("", before) == DATE_OR_TIME.sub("", after)
    assert MAY_BE_TIME.search(before)


@pytest.mark.parametrize("text", ["Order 4471", "Balance: 12.50", "99/99/9999", "第三条"])
def test_other_numbers_are_no_time(text):
    assert read_time(text) is None
