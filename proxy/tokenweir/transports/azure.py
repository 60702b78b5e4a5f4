"""Azure OpenAI. A model's name is that of its deployment."""

import re
from urllib.parse import quote

from multidict import CIMultiDict

from tokenweir.config.upstream import UpstreamSettings
from tokenweir.route import Route
from tokenweir.transports.openai import OpenAiTransport, Outgoing

_BY_DEPLOYMENT = re.compile(r"(?:chat/)?completions|embeddings|audio/.+|images/.+")
_ENTRA_TOKEN_START = "eyJ"


class AzureTransport(OpenAiTransport):
    def __init__(self, settings: UpstreamSettings) -> None:
        super().__init__(settings)
        self.base_url = settings.base_url.removesuffix("/v1").removesuffix("/openai") + "/openai"

    async def prepare(
        self, route: Route, model: str, headers: CIMultiDict[str], body: bytes
    ) -> Outgoing:
        headers = self._with_key_in("api-key", headers, _ENTRA_TOKEN_START)
        version = self._settings.api_version or route.api_version
        if version in (None, "v1", "preview"):
            return Outgoing(f"/v1{route.tail}", headers, body)
        tail = f"{route.tail}{'&' if route.query else '?'}api-version={version}"
        if model and _BY_DEPLOYMENT.fullmatch(route.endpoint):
            # No name may be a step up the path.
            name = quote(model, safe="") if model.strip(".") else "-"
            tail = f"/deployments/{name}{tail}"
        return Outgoing(tail, headers, body)
