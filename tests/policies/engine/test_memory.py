import pytest

from tests.support.messages import chat, requests_of, user
from tests.support.rig import Rig


def with_marker(messages, **marker):
    *earlier, last = messages
    part = {
        "type": "text",
        "text": last["content"],
        "cache_control": {"type": "ephemeral", **marker},
    }
    return [*earlier, user([part])]


@pytest.mark.parametrize(("marker", "is_warm"), [({"ttl": "1h"}, True), ({}, False)])
async def test_a_client_that_asks_for_an_hour_is_warm_for_an_hour(marker, is_warm):
    rig = Rig("markers")
    for request in requests_of(chat(25, words=300)):
        rig.now += 2400
        await rig.bill(with_marker(request, **marker))
    assert rig.context.is_warm == is_warm
    assert rig.percent_saved >= 0
    assert rig.percent_claimed == pytest.approx(rig.percent_saved, abs=2)


@pytest.mark.parametrize(
    "fields", [{"prompt_cache_retention": "24h"}, {"prompt_cache_options": {"ttl": "12h"}}]
)
async def test_a_lifetime_in_the_requests_fields_is_read_too(fields):
    rig = Rig("automatic")
    for request in requests_of(chat(2, words=1200)):
        rig.now += 7200
        await rig.send(request, **fields)
    assert rig.context.is_warm


async def test_a_cache_that_outlasts_its_listed_lifetime_is_trusted():
    rig = Rig("automatic")
    rig.vendor.seconds = rig.direct.seconds = 86_400
    for request in requests_of(chat(25, words=300)):
        rig.now += 2400
        await rig.bill(request)
    assert rig.context.is_warm
    assert rig.percent_saved >= 0
    assert rig.percent_claimed == pytest.approx(rig.percent_saved, abs=2)


async def test_and_is_trusted_no_longer_once_it_misses():
    rig = Rig("automatic")
    rig.vendor.seconds = 86_400
    for turn, request in enumerate(requests_of(chat(7, words=1200))):
        rig.now += 2400
        rig.vendor.seconds = 86_400 if turn < 3 else 1800
        rig.vendor._kept = rig.vendor._kept if turn < 3 else {}
        await rig.bill(request)
    assert not rig.context.is_warm
