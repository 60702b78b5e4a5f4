"""The `tokenweir` command. Heavy imports wait until a command needs them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from tokenweir.config.model import Config

app = typer.Typer(
    help="An OpenAI-compatible reverse proxy that lowers the bill for model calls.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", help="Settings. By default ./config.yaml, else the built-in ones."),
]


@app.command()
def serve(
    config_file: ConfigFile = None,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on.")] = 8080,
    upstream: Annotated[str | None, typer.Option(help="Send everything to this base URL.")] = None,
    cheap_model: Annotated[str | None, typer.Option(help="Model that writes summaries.")] = None,
) -> None:
    """Run the proxy."""
    config = _load(config_file, upstream, cheap_model)
    from tokenweir.serving import StartError, run

    try:
        run(config, host, port)
    except StartError as error:
        _fail(str(error))


@app.command()
def check(config_file: ConfigFile = None) -> None:
    """Check the settings, and show what they would do."""
    config = _load(config_file)
    from tokenweir.overview import describe

    typer.echo(f"{_chosen(config_file) or 'The built-in config'} is valid.\n{describe(config)}")


def _chosen(config_file: Path | None) -> Path | None:
    default = Path("config.yaml")
    return config_file or (default if default.exists() else None)


def _load(file: Path | None, upstream: str | None = None, cheap: str | None = None) -> "Config":
    from tokenweir.config.loader import ConfigError, load_config

    try:
        return load_config(_chosen(file), upstream=upstream, cheap_model=cheap)
    except ConfigError as error:
        _fail(str(error))


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)
