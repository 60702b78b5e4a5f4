"""The kinds of value that settings take, each with the remedy for a wrong one."""

import re
from typing import Annotated
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

Location = tuple[str | int, ...]


class SettingError(ValueError):
    """An error that involves several settings. `location` is the one to report."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


def _check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a full URL, such as https://api.openai.com/v1")
    if parts.username or parts.query or parts.fragment or " " in url:
        raise ValueError("write only the scheme, host and path; a key belongs in api_key")
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise ValueError("leave /chat/completions off the end")
    return url.rstrip("/")


def _check_name(name: str) -> str:
    if not 0 < len(name) <= 64 or not all(char.isalnum() or char in "_-." for char in name):
        raise ValueError("use up to 64 letters, digits, dots, hyphens and underscores in a name")
    return name


def _check_quoted(secret: object) -> object:
    # The parser gives a subclass of `int` for a leading zero or another base.
    if isinstance(secret, int | float) and type(secret) is not int:
        raise ValueError("put it in quotes, or it is read as a number")
    return secret


def _check_secret(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()
    if not value or not value.isascii() or not value.isprintable():
        raise ValueError("a key must be one line of ASCII text, and not empty")
    if re.fullmatch(r"\$(?:\{.*\}|[A-Z_][A-Z0-9_]*)", value):
        raise ValueError("write a variable as ${NAME} or ${NAME:-default}; no other form is read")
    if value.startswith("sha256:") and not re.fullmatch(r"sha256:[0-9a-fA-F]{64}", value):
        raise ValueError("write all 64 hexadecimal digits after sha256:")
    return SecretStr(value)


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("write the name of a time zone, such as UTC or Asia/Shanghai") from None
    return name


def url_with(*schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        if url.get_secret_value().partition("://")[0] not in schemes:
            raise ValueError(
                "write a URL that starts with " + " or ".join(f"{s}://" for s in schemes)
            )
        try:
            urlsplit(url.get_secret_value()).port  # noqa: B018
        except ValueError:
            raise ValueError("check the host and port, and percent-encode a password") from None
        return url

    return AfterValidator(check)


BaseUrl = Annotated[str, AfterValidator(_check_base_url)]
WebUrl = Annotated[SecretStr, url_with("http", "https")]
Timezone = Annotated[str, AfterValidator(_check_timezone)]
Name = Annotated[str, AfterValidator(_check_name)]
Secret = Annotated[SecretStr, BeforeValidator(_check_quoted), AfterValidator(_check_secret)]
Money = Annotated[float, Field(ge=0, le=1e9)]
