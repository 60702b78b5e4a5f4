"""An upstream that speaks OpenAI's API, and what the other kinds build on."""

from typing import NamedTuple

from multidict import CIMultiDict

from tokenweir.apis.registry import CHAT
from tokenweir.apis.translate.translator import OpenTranslator
from tokenweir.config.upstream import UpstreamSettings
from tokenweir.http.route import Route


class UpstreamRequest(NamedTuple):
    path: str
    """What follows the base URL, already encoded."""
    headers: CIMultiDict[str]
    body: bytes
    open_translator: OpenTranslator | None


class OpenAiAdapter:
    api = CHAT
    """The API that a call is translated to, where a translation exists."""

    def __init__(self, settings: UpstreamSettings) -> None:
        self._settings, self.base_url = settings, settings.base_url

    def path(self, route: Route, model: str) -> str:
        return route.tail

    def authenticate(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        return self._keyed(headers)

    def _keyed(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        if key := self._settings.api_key:
            return CIMultiDict(headers, Authorization=f"Bearer {key.get_secret_value()}")
        return headers

    def _with_key_in(
        self, name: str, headers: CIMultiDict[str], token_start: str
    ) -> CIMultiDict[str]:
        """Moves a key to the vendor's own header. An access token stays a bearer token."""
        headers = self._keyed(headers).copy()
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and not key.startswith(token_start):
            del headers["authorization"]
            headers.setdefault(name, key)
        return headers
