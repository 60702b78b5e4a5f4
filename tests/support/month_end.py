"""Runs the command line on a ledger that a test has filled."""

import json

from typer.testing import CliRunner

from tokenweir.cli.main import app


def run(books, *arguments, input=None, **settings):
    config = books.where["data_dir"].parent / "config.yaml"
    config.write_text(json.dumps(books.where | settings, default=str))
    arguments = [*map(str, arguments), "--config", str(config)]
    return CliRunner().invoke(app, arguments, input=input, catch_exceptions=False)
