"""Translates chat calls, and relays Anthropic's own paths as they are."""

from multidict import CIMultiDict

from tokenweir.config.upstream import UpstreamSettings
from tokenweir.dialects.wire import join_body, read_field, split_body
from tokenweir.errors import ApiError
from tokenweir.route import Route
from tokenweir.transports.anthropic.replies import StreamTranslator, WholeTranslator
from tokenweir.transports.anthropic.requests import translate
from tokenweir.transports.openai import OpenAiTransport, Outgoing, Translator
from tokenweir_policies.memo import skim

_VERSION = "2023-06-01"
_OAUTH_TOKEN_START = "sk-ant-oat"


class AnthropicTransport(OpenAiTransport):
    def __init__(self, settings: UpstreamSettings) -> None:
        super().__init__(settings)
        self.base_url = settings.base_url.removesuffix("/v1") + "/v1"

    async def prepare(
        self, route: Route, model: str, headers: CIMultiDict[str], body: bytes
    ) -> Outgoing:
        headers = self._with_key_in("x-api-key", headers, _OAUTH_TOKEN_START)
        headers.setdefault("anthropic-version", _VERSION)
        if route.endpoint in ("responses", "embeddings", "completions"):
            message = f"Anthropic has no /{route.endpoint}. Call this model by /chat/completions."
            raise ApiError(400, "unsupported_endpoint", message)
        if route.endpoint != "chat/completions" or not body:
            return Outgoing(route.tail, headers, body)
        fields, has_stand_ins = split_body(body)
        dropped = self._settings.drop_params
        request = await skim(len(body), lambda: translate(fields, dropped))
        headers["Content-Type"] = "application/json"
        with_usage = (read_field(fields, "stream_options", dict) or {}).get("include_usage") is True

        def translator(status: int, is_stream: bool) -> Translator:
            return StreamTranslator(with_usage) if is_stream else WholeTranslator(status)

        return Outgoing("/messages", headers, join_body(request, has_stand_ins), translator)
