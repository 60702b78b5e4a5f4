from tests.support.books import entry
from tokenweir.telemetry.entry import add_units


def test_the_units_of_a_requests_calls_add_up():
    request = entry(units={"web_searches": 2, "service_tier": "flex", "region": "us"})
    earlier = request.take_charge()
    assert request.units == {}
    total = add_units({"web_searches": 1, "service_tier": "fast"}, earlier.units)
    assert total == {"web_searches": 3, "service_tier": "fast", "region": "us"}
