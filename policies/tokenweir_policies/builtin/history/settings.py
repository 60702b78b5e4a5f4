from pydantic import Field

from tokenweir_policies.core.policy import PolicySettings


class HistorySettings(PolicySettings):
    keep_recent: int = Field(default=4, ge=1)
    """Messages at the end that always stay verbatim."""
    min_messages: int = Field(default=22, ge=0)
    """No summary is bought for a shorter conversation. Keep it above any window clients slide."""
    min_gain_tokens: int = Field(default=500, ge=1)
    """A checkpoint must remove this much, and a tenth of the prompt, to be worth the detail."""
    summary_words: int = Field(default=200, ge=20, le=2000)
    """The length of summary asked for."""
    max_pinned_tokens: int = Field(default=8000, ge=0)
    """Room for pinned facts. Past it, the oldest lose their context and then their place."""
    recall_share: float = Field(default=0.3, ge=0, le=1)
    """The most of the dropped turns that one question may bring back. 0 switches recall off."""
    max_tokens: int | None = Field(default=None, ge=100)
    """A ceiling on the history, instructions and tools apart, that overrides the price test."""
