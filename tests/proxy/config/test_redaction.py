import pytest
from typer.testing import CliRunner

from tokenweir.cli.main import app

FLOW = "upstreams: {u: {base_url: 'http://127.0.0.1', %s}}"
BLOCK = "upstreams:\n  u:\n    base_url: http://127.0.0.1\n"


@pytest.mark.parametrize("secret", ["sk-proj-Ab12Cd34", "hunterhunter"])
@pytest.mark.parametrize(
    "text",
    [
        FLOW % "api_key:SECRET",
        FLOW % "api_key=SECRET",
        FLOW % "api_key SECRET",
        FLOW % "api_key, SECRET",
        FLOW % "apikey:SECRET",
        FLOW % "api_key:SECRET, api_key:SECRET",
        FLOW % "{api_key: SECRET}: 1",
        FLOW % "api_key: {SECRET}",
        FLOW % "api_key: *SECRET",
        FLOW % "api_key: !!int SECRET",
        FLOW % "api_key: !!bool SECRET",
        FLOW % "api_key: !SECRET! x",
        FLOW % "api_key: SECRET, api_key: SECRET",
        FLOW % "models: [a, api_key:SECRET]",
        "upstreams: {api_key:SECRET}",
        BLOCK + "    cheap_model: small\n      api_key:SECRET",
        BLOCK + "prices: {admin_token:SECRET}",
        BLOCK + "trusted_proxies: [SECRET]",
        BLOCK + "redis_url: redis://:SECRET@host:SECRET",
        BLOCK + "alerts: {notify: ['nonsense://SECRET']}",
        BLOCK + "alerts: {webhooks: [{url:https://127.0.0.1/SECRET}]}",
    ],
)
def test_check_never_prints_a_secret(tmp_path, recwarn, text, secret):
    (path := tmp_path / "config.yaml").write_text(text.replace("SECRET", secret))
    outcome = CliRunner().invoke(app, ["check", "--config", str(path)], catch_exceptions=False)
    assert str(path) in outcome.output
    assert secret not in outcome.output + "".join(str(each.message) for each in recwarn)


def test_a_missing_space_is_explained(tmp_path):
    (path := tmp_path / "config.yaml").write_text(FLOW % "api_key:hunter2")
    outcome = CliRunner().invoke(app, ["check", "--config", str(path)])
    assert "upstreams.u.api_key…: unknown key; put a space after `api_key:`" in outcome.stderr
