import pytest

from tokenweir.config.model import Config


def config(**settings):
    return Config(upstreams={"u": {"base_url": "http://127.0.0.1"}}, **settings)


def test_a_scene_lies_over_its_app_and_the_app_over_the_rest():
    clean = config(
        policies={"clean": {"user_text": {"strip_emoji": True, "max_chars": 100}}},
        apps={
            "a": {
                "policies": {"clean": {"user_text": {"max_chars": 200}}},
                "scenes": {"s": {"clean": {"tool_results": False}}},
            }
        },
    ).policies_for("a", "s")["clean"]
    assert (clean.user_text.strip_emoji, clean.user_text.max_chars) == (True, 200)
    assert not clean.tool_results


@pytest.mark.parametrize(("above", "expected"), [("off", "enforce"), ("shadow", "shadow")])
def test_giving_settings_switches_a_policy_on_but_ends_no_trial(above, expected):
    apps = {"a": {"policies": {"history": {"keep_recent": 8}}}}
    settings = config(policies={"history": above}, apps=apps)
    assert settings.policies_for("a")["history"].mode == expected
    assert settings.policies_for("default")["history"].mode == above
