from pydantic import Field

from tokenweir_policies.core.settings import PolicySettings


class HistorySettings(PolicySettings):
    keep_recent: int = Field(default=4, ge=1)
    """Messages at the end that always stay whole."""
    keep_results: int = Field(default=10, ge=0)
    """The latest tool results that stay whole, however many messages back they are."""
    keep_tools: list[str] = Field(default_factory=list)
    """Names or patterns of tools whose results always stay whole."""
    user_messages_are_tool_output: bool = False
    """For an agent that returns tool output in `user` messages. Those after the opening ones are
    then shortened like tool results."""
    min_messages: int = Field(default=22, ge=0)
    """No summary is bought for a shorter conversation. Keep it above a client's sliding window."""
    min_gain_tokens: int = Field(default=500, ge=1)
    """A checkpoint must remove this much. A conversation's first must also remove a tenth."""
    summary_words: int = Field(default=200, ge=20, le=2000)
    """The length of summary asked for."""
    max_pinned_tokens: int = Field(default=8000, ge=0)
    """Room for the list of names from left-out turns. Past it, the oldest go."""
    recall_share: float = Field(default=0.3, ge=0, le=1)
    """The most of the left-out text that a question brings back by its words. 0 switches that off.
    The model can still use the recall tool."""
    max_tokens: int | None = Field(default=None, ge=100)
    """A ceiling on the history, not counting instructions and tools. It overrides the price test
    and `keep_results`, and lets the summary replace what people wrote."""
