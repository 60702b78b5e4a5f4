"""Sends only the tools that a scene needs, the same on every turn."""

import functools
import re
from fnmatch import fnmatchcase

import msgspec
from pydantic import Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import PolicySettings

_FOUND_BY_SEARCH = re.compile(rb'"tool_name"\s*:\s*"([\w.-]+)"')


class ToolsSettings(PolicySettings):
    allow: list[str] | None = None
    """Names or patterns of the tools to send. An empty list sends none."""
    deny: list[str] = Field(default_factory=list)
    """Names or patterns of tools to leave out."""


class State(msgspec.Struct, frozen=True):
    kept: list[str]


_decode_state = msgspec.msgpack.Decoder(State).decode


class Tools(Policy[ToolsSettings]):
    name = "tools"
    purpose = "sends only the listed tools"
    settings_type = ToolsSettings

    def __init__(self, settings: ToolsSettings) -> None:
        super().__init__(settings)
        self._is_listed = functools.lru_cache(4096)(self._check_listed)

    def missing_setting(self) -> str | None:
        return "allow" if self.settings.allow is None and not self.settings.deny else None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt = context.prompt
        if not (tools := prompt.preamble.tools):
            return None
        if context.inherited and prompt.is_signed:
            return await self.reapply(context)
        needed = {call.name for message in prompt.messages for call in message.calls}
        needed.update(prompt.options.named_tools, [""])
        if any(tool.is_deferred for tool in tools):
            found = (each.raw for each in prompt.messages if each.has_attachment)
            needed.update(name.decode() for raw in found for name in _FOUND_BY_SEARCH.findall(raw))
        kept = [tool.name for tool in tools if tool.name in needed or self._is_listed(tool.name)]
        if not kept and prompt.options.tool_choice == "required":
            return Decision(prompt, "no listed tool is offered, and a call is required")
        if kept and all(tool.is_deferred for tool in tools if tool.name in kept):
            return Decision(prompt, "only deferred tools would be left, which vendors refuse")
        return self._keep(context, kept)

    async def reapply(self, context: PolicyContext) -> Decision | None:
        state = context.previous_state(self.name)
        return self._keep(context, _decode_state(state).kept) if state else None

    def _keep(self, context: PolicyContext, kept: list[str]) -> Decision | None:
        prompt, last = context.prompt, context.previous_state(self.name)
        offered = [tool.name for tool in prompt.preamble.tools]
        # Tools come first in a prompt, so changing the set loses all of the vendor's cache.
        is_new_set = context.inherited and kept != (_decode_state(last).kept if last else offered)
        if kept != offered:
            prompt = prompt.dialect.keep_tools(prompt, kept)
        reason = f"sent {len(kept)} of {len(offered)} tools"
        return Decision(prompt, reason, State(kept), reused_tokens=0 if is_new_set else None)

    def _check_listed(self, name: str) -> bool:
        allow = ["*"] if self.settings.allow is None else self.settings.allow
        is_allowed = any(fnmatchcase(name, pattern) for pattern in allow)
        return is_allowed and not any(fnmatchcase(name, pattern) for pattern in self.settings.deny)
