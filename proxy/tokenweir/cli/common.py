"""What the commands share: finding the config, and failing with a message."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from tokenweir.config.file import ConfigFile
    from tokenweir.config.model import Config

ConfigPath = Annotated[
    Path | None,
    typer.Option("--config", help="Settings. By default ./config.yaml, else the built-in ones."),
]


def chosen(config_file: Path | None) -> Path | None:
    default = Path("config.yaml")
    return config_file or (default if default.exists() else None)


def load(file: Path | None) -> "Config":
    return open_config(file).current


def open_config(
    file: Path | None, upstream: str | None = None, cheap: str | None = None
) -> "ConfigFile":
    from tokenweir.config.file import ConfigFile
    from tokenweir.config.loader import ConfigError

    try:
        return ConfigFile(chosen(file), upstream, cheap)
    except ConfigError as error:
        fail(str(error))


def fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)
