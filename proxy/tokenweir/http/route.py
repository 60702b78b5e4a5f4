"""What a request's path asks for, in OpenAI's style or Azure's."""

import functools
import re
from typing import NamedTuple
from urllib.parse import unquote

from tokenweir.http.errors import ApiError, bad_request
from tokenweir.util.labels import label

_PATH = re.compile(
    r"(?:/apps/(?P<app>[^/?]+))?"
    r"(?:(?:/v1)?(?P<azure>/openai)(?:/v1|/deployments/(?P<deployment>[^/?]+))?|/v1)"
    r"(?P<path>/[^?]*)(?:\?(?P<query>.*))?"
)
_API_VERSION = re.compile(r"(?:^|&)api-version=([^&]*)")


class Route(NamedTuple):
    app: str | None
    endpoint: str
    """The path after the base URL, decoded and normalized."""
    path: str
    """The same path, as the client wrote it."""
    query: str = ""
    is_azure: bool = False
    deployment: str | None = None
    api_version: str | None = None

    @property
    def tail(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path


@functools.lru_cache(256)
def read_route(raw_path: str) -> Route:
    if (found := _PATH.fullmatch(raw_path)) is None:
        message = "There is nothing here. The base URL ends in /v1 or /apps/NAME/v1."
        raise ApiError(404, "not_found", message)
    if "#" in raw_path:  # a vendor would drop the rest, and serve another path than the one checked
        raise bad_request("The path must not contain `#`.")
    app, deployment = (found[name] and unquote(found[name]) for name in ("app", "deployment"))
    segments = [part for part in re.split(r"[/\\]", unquote(found["path"])) if part]
    if ".." in segments or "." in segments:
        raise bad_request("The path must not contain `.` or `..` segments.")
    route = Route(app, label("/".join(segments)) or "", found["path"], found["query"] or "")
    if not found["azure"]:
        return route
    version, query = _API_VERSION.search(route.query), _API_VERSION.sub("", route.query).lstrip("&")
    return Route(*route[:3], query, True, deployment, version[1] if version else None)
