"""Azure OpenAI. A model's name is that of its deployment."""

import re
from urllib.parse import quote

from multidict import CIMultiDict

from tokenweir.config.upstream import UpstreamSettings
from tokenweir.http.route import Route
from tokenweir.upstreams.kinds.openai import OpenAiAdapter

_BY_DEPLOYMENT = re.compile(r"(?:chat/)?completions|embeddings|audio/.+|images/.+")
_ENTRA_TOKEN_START = "eyJ"


class AzureAdapter(OpenAiAdapter):
    def __init__(self, settings: UpstreamSettings) -> None:
        super().__init__(settings)
        self.base_url = settings.base_url.removesuffix("/v1").removesuffix("/openai") + "/openai"

    def path(self, route: Route, model: str) -> str:
        version = self._settings.api_version or route.api_version
        if version in (None, "v1", "preview"):
            return f"/v1{route.tail}"
        path = f"{route.tail}{'&' if route.query else '?'}api-version={version}"
        if model and _BY_DEPLOYMENT.fullmatch(route.endpoint):
            # A name such as `..` would leave the deployments' path.
            name = quote(model, safe="") if model.strip(".") else "-"
            return f"/deployments/{name}{path}"
        return path

    def authenticate(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        return self._with_key_in("api-key", headers, _ENTRA_TOKEN_START)
