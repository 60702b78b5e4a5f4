"""Sends only the tools that a scene needs, the same on every turn."""

import functools
from fnmatch import fnmatchcase

import msgspec
from pydantic import Field

from tokenweir_policies.contract import Change, Policy, PolicySettings, Turn


class ToolsSettings(PolicySettings):
    allow: list[str] | None = None
    """Names or patterns of the tools to send. An empty list sends none."""
    deny: list[str] = Field(default_factory=list)
    """Names or patterns of tools to leave out."""


class Note(msgspec.Struct, frozen=True):
    kept: list[str]


_decode_note = msgspec.msgpack.Decoder(Note).decode


class Tools(Policy[ToolsSettings]):
    name = "tools"
    purpose = "sends only the listed tools"
    settings_type = ToolsSettings

    def __init__(self, settings: ToolsSettings) -> None:
        super().__init__(settings)
        self._is_listed = functools.lru_cache(4096)(self._check_listed)

    def needs(self) -> str | None:
        return "allow" if self.settings.allow is None and not self.settings.deny else None

    async def on_request(self, turn: Turn) -> Change | None:
        prompt = turn.prompt
        if not (tools := prompt.preamble.tools):
            return None
        if turn.inherited and prompt.is_signed:
            return await self.repeat(turn)
        needed = {call.name for message in prompt.messages for call in message.calls}
        needed.update(prompt.options.named_tools, [""])
        kept = [tool.name for tool in tools if tool.name in needed or self._is_listed(tool.name)]
        if not kept and prompt.options.tool_choice == "required":
            return Change(prompt, "no listed tool is offered, and a call is required")
        return self._keep(turn, kept)

    async def repeat(self, turn: Turn) -> Change | None:
        note = turn.note(self.name)
        return self._keep(turn, _decode_note(note).kept) if note else None

    def _keep(self, turn: Turn, kept: list[str]) -> Change | None:
        prompt, last = turn.prompt, turn.note(self.name)
        offered = [tool.name for tool in prompt.preamble.tools]
        # Tools come first in a prompt, so another set loses all of the vendor's cache.
        is_new_set = turn.inherited and kept != (_decode_note(last).kept if last else offered)
        if kept != offered:
            prompt = prompt.dialect.keep_tools(prompt, kept)
        reason = f"sent {len(kept)} of {len(offered)} tools"
        return Change(prompt, reason, Note(kept), reused_tokens=0 if is_new_set else None)

    def _check_listed(self, name: str) -> bool:
        allow = ["*"] if self.settings.allow is None else self.settings.allow
        is_allowed = any(fnmatchcase(name, pattern) for pattern in allow)
        return is_allowed and not any(fnmatchcase(name, pattern) for pattern in self.settings.deny)
