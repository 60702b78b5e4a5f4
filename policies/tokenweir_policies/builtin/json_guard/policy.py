"""Repairs JSON locally, and stops an app from paying again for a request whose reply failed."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tokenweir_policies.builtin.json_guard.extraction import extract
from tokenweir_policies.builtin.json_guard.schemas import schema_of
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Choice, Conversation, ToolCall
from tokenweir_policies.core.decision import Decision, Refusal, Verdict
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import PolicySettings
from tokenweir_policies.text.exact_json import is_json

FAILURE_SECONDS = 60

_MAX_TEMPERATURE = {"zero_temperature": 0, "low_temperature": 0.3}
_LIBRARY_REASK = r"validation errors? (?:found|for)|recall the function|correct your json"
_REASK = {
    "tool": re.compile(rf"^(?:{_LIBRARY_REASK})", re.IGNORECASE),
    "user": re.compile(
        rf"{_LIBRARY_REASK}|(?:invalid|not (?:a )?valid|malformed) json"
        r"|json ?(?:decode|pars\w+) ?(?:error|fail)"
        r"|(?:failed to|could not|couldn't|unable to) (?:be )?parse|did not satisfy the constraints"
        r"|解析(?:失败|错误)|无法解析|不是(?:合法|有效)的? ?json|json ?格式(?:错误|不正确|有误)",
        re.IGNORECASE,
    ),
}
_MAX_REASK_CHARS = 2_000
_REPEATED = Refusal(
    "json_failed_recently",
    f"The reply to this same request was not valid JSON less than {FAILURE_SECONDS} seconds ago, "
    "so it was not sent again.",
)
_REASKED = Refusal("json_reask_refused", "This app does not ask again after a parse failure.")


def _as_json_text(given: Any) -> str:
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
    if not is_json(text):
        raise ValueError('write a mapping, or JSON text such as \'{"error": "unavailable"}\'')
    return text


JsonText = Annotated[str, BeforeValidator(_as_json_text, json_schema_input_type=Any)]


class JsonGuardSettings(PolicySettings):
    expect: bool = False
    """Every reply must be JSON. For an app that asks for it only in its prompt."""
    json_schema: JsonText | None = None
    """The schema for requests that bring none. It implies `expect`."""
    fallback: JsonText | None = None
    """The JSON to give in place of a reply that cannot be repaired."""
    strip_prose: bool = False
    """Takes the one JSON value out of any text. By default only a fence and a short lead-in are
    stripped, since a longer text may be a refusal that quotes an example."""
    stop_retries: Literal["zero_temperature", "low_temperature", "always", "never"] = (
        "zero_temperature"
    )
    """When a failed request is not sent again for 60 seconds. Low is 0.3 or less."""
    refuse_reasks: bool = False
    """Also stops a request that hands the model its parse error and asks again."""
    check_tool_arguments: bool = False
    """Fits tool arguments that parse to the tool's schema too."""
    buffer_streams: bool = False
    """Holds a stream back until it is checked, so that it can be repaired."""

    def check(self) -> None:
        if self.json_schema and not schema_of(self.json_schema.encode()).is_usable:
            raise ValueError("json_schema must be a valid JSON Schema that refers only to itself")


class JsonGuard(Policy[JsonGuardSettings]):
    name = "json_guard"
    purpose = "repairs JSON where it was asked for, and stops retries after a parse failure"
    settings_type = JsonGuardSettings
    rewrites_prompt = False
    runs_in_holdout = True
    parse_failure_flags = frozenset(("json_invalid", "json_repaired", "json_repairable"))
    needs_dry_run = False

    @property
    def expects_json(self) -> bool:
        return self.settings.expect or self.settings.json_schema is not None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, settings = context.prompt, self.settings
        if not context.expects_json and not prompt.preamble.tools:
            return None
        if settings.refuse_reasks and _is_reask(prompt, context.expects_json):
            return self._stop(context, "refused a re-ask", _REASKED)
        if (
            self._stops_retries(context)
            and not context.wants_fresh_reply
            and (await context.store.get_many([_failure_key(context)]))[0]
        ):
            return self._stop(context, "stopped a retry", _REPEATED)
        review = functools.partial(self._review, context)
        return Decision(prompt, "checks the reply", review=review, buffers=settings.buffer_streams)

    def _stops_retries(self, context: PolicyContext) -> bool:
        when, temperature = self.settings.stop_retries, context.original.options.temperature
        if when in _MAX_TEMPERATURE:
            return temperature is not None and temperature <= _MAX_TEMPERATURE[when]
        return when == "always"

    def _stop(self, context: PolicyContext, reason: str, refusal: Refusal) -> Decision:
        if self.settings.fallback is None or context.original.options.has_hidden_history:
            return Decision(context.prompt, reason, refusal=refusal)
        return Decision(context.prompt, reason, answer=self.settings.fallback)

    async def _review(
        self, context: PolicyContext, choices: Sequence[Choice], can_edit: bool
    ) -> Verdict | None:
        size = sum(len(c.text) + sum(len(call.arguments) for call in c.calls) for c in choices)
        repaired = await offload(
            size, lambda: [self._repair(context, choice) for choice in choices]
        )
        if repaired == list(choices):
            return None
        if all(repaired):
            if not can_edit:
                return Verdict("json_repairable", is_failure=False)
            return Verdict("json_repaired", list(filter(None, repaired)), is_failure=False)
        # An empty or aborted reply is the vendor's failure, which another try may not repeat.
        is_repeatable = all((c.text or c.calls) and c.end != "failed" for c in choices)
        if not any(repaired) and is_repeatable and self._stops_retries(context):
            context.store.put(_failure_key(context), b"1", FAILURE_SECONDS)
        fallback = self.settings.fallback and Choice(self.settings.fallback)
        kept = [new or fallback or old for old, new in zip(choices, repaired, strict=True)]
        return Verdict("json_invalid", kept if can_edit and kept != list(choices) else None)

    def _repair(self, context: PolicyContext, choice: Choice) -> Choice | None:
        """None if it is beyond repair."""
        if choice.end == "refused":
            return choice
        if choice.calls:
            calls = [self._repair_call(context.original, call, choice) for call in choice.calls]
            return choice._replace(calls=tuple(filter(None, calls))) if all(calls) else None
        # After a prefill, the reply is only the rest of the JSON.
        if not context.expects_json or context.original.messages[-1].role == "assistant":
            return choice
        configured = self.settings.json_schema and self.settings.json_schema.encode()
        text = self._repair_text(
            choice.text, context.original.options.schema or configured or None, choice
        )
        return None if text is None else choice._replace(text=text)

    def _repair_call(self, prompt: Conversation, call: ToolCall, choice: Choice) -> ToolCall | None:
        tool = next((tool for tool in prompt.preamble.tools if tool.name == call.name), None)
        if tool is None or tool.schema is None or (not call.arguments and choice.end == "finished"):
            return call
        if not self.settings.check_tool_arguments and is_json(call.arguments):
            return call
        arguments = self._repair_text(call.arguments, tool.schema, choice)
        return None if arguments is None else call._replace(arguments=arguments)

    def _repair_text(self, text: str, schema_text: bytes | None, choice: Choice) -> str | None:
        schema = schema_of(schema_text) if schema_text else None
        if not is_json(text):
            found = (
                None
                if choice.end != "finished"
                else extract(
                    text, schema.opening if schema else "", strip_prose=self.settings.strip_prose
                )
            )
            if found is None:
                return None
            text = found
        return schema.coerce(text) if schema else text


def _failure_key(context: PolicyContext) -> bytes:
    return context.exact_request_key + b"json"


def _is_reask(prompt: Conversation, expects_json: bool) -> bool:
    *earlier, last = prompt.messages[-2:]
    if last.role == "user" and not expects_json:
        return False  # a person may well complain that something failed to parse
    pattern = _REASK.get(last.role)
    follows_reply = bool(earlier) and earlier[0].role in ("assistant", "tool")
    return follows_reply and bool(pattern and pattern.search(last.text, 0, _MAX_REASK_CHARS))
