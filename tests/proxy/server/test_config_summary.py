import pytest

from tokenweir.config.model import Config
from tokenweir.server.config_summary import describe_app

BUDGET = {"budget": {"daily_usd": 1}}


@pytest.mark.parametrize(
    ("per_user", "status"),
    [
        (BUDGET, "gives each person their own budget and limits"),
        ({"limits": {"requests_per_minute": 1}}, "their own budget and limits"),
        ({}, "set an amount in per_user.budget or per_user.limits"),
        ({"budget": {"when_spent": "alert"}}, "or per_user.limits"),
        ({"overrides": {"u1": BUDGET}}, "limits only the people in per_user.overrides"),
    ],
)
def test_the_summary_says_whom_per_user_limits(per_user, status):
    config = Config(
        upstreams={"u": {"base_url": "http://127.0.0.1"}},
        apps={"coding": {"issued_keys": True, "per_user": per_user}},
    )
    assert describe_app(config, "coding").endswith(status)
