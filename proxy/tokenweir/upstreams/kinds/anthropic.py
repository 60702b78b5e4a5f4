"""Anthropic's own API."""

from multidict import CIMultiDict

from tokenweir.apis.registry import MESSAGES
from tokenweir.config.upstream import UpstreamSettings
from tokenweir.http.errors import ApiError
from tokenweir.http.route import Route
from tokenweir.upstreams.kinds.openai import OpenAiAdapter

_VERSION = "2023-06-01"
_OAUTH_TOKEN_START = "sk-ant-oat"


class AnthropicAdapter(OpenAiAdapter):
    api = MESSAGES

    def __init__(self, settings: UpstreamSettings) -> None:
        super().__init__(settings)
        self.base_url = settings.base_url.removesuffix("/v1") + "/v1"

    def path(self, route: Route, model: str) -> str:
        if route.endpoint in ("responses", "embeddings", "completions"):
            message = f"Anthropic has no /{route.endpoint}. Call this model by /chat/completions."
            raise ApiError(400, "unsupported_endpoint", message)
        return route.tail

    def authenticate(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        headers = self._with_key_in("x-api-key", headers, _OAUTH_TOKEN_START)
        headers.setdefault("anthropic-version", _VERSION)
        return headers
