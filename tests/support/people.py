"""Issues and revokes keys as an operator does, with the real commands."""

import json

from typer.testing import CliRunner

from tests.support.processes import until
from tokenweir.access.keys import key_hash
from tokenweir.cli.main import app
from tokenweir.server.app import PROXY


class Operator:
    def __init__(self, folder, **ledger_settings):
        self.config_file = folder / "operator.yaml"
        settings = {
            "upstreams": {"u": {"base_url": "http://127.0.0.1"}},
            "apps": {"coding": {"issued_keys": True}, "shop": {}},
            "data_dir": str(folder / "data"),
        }
        self.config_file.write_text(json.dumps(settings | ledger_settings))

    def run(self, *arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--config", str(self.config_file)])

    def keys(self, *arguments):
        outcome = self.run("keys", *arguments, "--format", "json")
        assert outcome.exit_code == 0, outcome.output
        return json.loads(outcome.stdout)

    def issue(self, user, *options):
        return self.keys("new", "--app", "coding", "--user", user, *options)["key"]


async def until_key_is(proxy, key, *, valid):
    ring = proxy.client.app[PROXY].keys
    await until(lambda: ring.admits("coding", key_hash(key)) == valid)


async def reload(proxy, **changes):
    config = proxy.services.config
    await proxy.client.app[PROXY].use(type(config)(**dict(config) | changes))
