import pytest

from tokenweir.config.loader import ConfigError, load_config
from tokenweir.config.people import PerUserSettings


def test_an_override_changes_only_what_it_gives():
    settings = PerUserSettings(
        budget={"daily_usd": 5, "monthly_usd": 50, "when_spent": "alert"},
        limits={"requests_per_minute": 10},
        overrides={"u1": {"budget": {"daily": 20}}, "u2": {"budget": None}},
    )
    more, free = map(settings.overridden_for, ("u1", "u2"))
    given = more.budget.model_dump(exclude_defaults=True)
    assert given == {"daily": 20, "monthly_usd": 50, "when_spent": "alert"}
    assert (free.budget, free.limits.requests_per_minute) == (None, 10)


@pytest.mark.parametrize(
    ("override", "message"),
    [("{}", "set `issued_keys: true`"), ("{budgt: {}}", "did you mean `budget`")],
)
def test_a_mistake_in_overrides_names_its_remedy(tmp_path, override, message):
    (path := tmp_path / "c.yaml").write_text(
        "upstreams: {u: {base_url: 'http://127.0.0.1'}}\n"
        f"apps: {{coding: {{per_user: {{overrides: {{u1: {override}}}}}}}}}"
    )
    with pytest.raises(ConfigError, match=message):
        load_config(path)
