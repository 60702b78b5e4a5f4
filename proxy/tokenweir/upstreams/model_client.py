"""What policies may know of an upstream's models, without calling them."""

from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import ModelInfo


class PriceOnlyClient:
    """A model client that knows an upstream's models and prices, and makes no calls."""

    makes_calls = False
    spent = 0

    def __init__(self, upstream: Upstream, model: str, now: float) -> None:
        self.upstream, self._now = upstream, now
        self.cheap_model = upstream.settings.cheap_model
        self.model = self.cheap_model or model

    @property
    def model_info(self) -> ModelInfo:
        return self.model_info_of(self.model)

    def model_info_of(self, model: str) -> ModelInfo:
        return self.upstream.model_info(model, self._now)

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        return None
