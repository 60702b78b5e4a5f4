"""Leaves old assistant text and tool output out of a prompt when that pays, and gives them back.

The forwarded prompt changes only at a checkpoint. In between it grows, so the vendor's cache holds.
"""

import functools
import hashlib

from tokenweir_policies.builtin.history.bets import is_betting, keep_score
from tokenweir_policies.builtin.history.checkpoints import consider_checkpoint
from tokenweir_policies.builtin.history.draft import NAME, Draft
from tokenweir_policies.builtin.history.gaps import MARKER_START
from tokenweir_policies.builtin.history.recall import (
    forget_answered_recalls,
    recall_by_tool,
    recall_by_words,
    recall_everything,
)
from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.builtin.history.state import State, decode_state
from tokenweir_policies.builtin.history.tool import TOOL_NAME
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.decision import Decision, OwnTool, ToolRound
from tokenweir_policies.core.own_tools import tool_obstacle
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.text.times import DATE_OR_TIME


class History(Policy[HistorySettings]):
    name = NAME
    purpose = "summarises old assistant text and tool output, when that pays"
    settings_type = HistorySettings

    async def on_request(self, context: PolicyContext) -> Decision | None:
        if context.original.options.has_hidden_history:
            return None
        if context.inherited is None:
            return None
        state, job = _inherited_state(context), _job_of(context.original)
        if job != (state.job or job):
            # The same messages overwrite the first job's record, so its state is handed on.
            kept = state if context.is_repeat else State(job=job)
            return Decision(context.prompt, "the instructions have changed", kept)
        state.job = job
        draft = await self._resume(context, state)
        if obstacle := await _obstacle(context):
            draft.reason = obstacle
            if draft.state.gaps:
                recall_everything(draft, obstacle)
        elif draft.full.is_signed:
            # A signature binds the prompt as it was sent, so a checkpoint neither begins nor ends.
            await recall_by_words(draft, may_reopen=False)
        elif not context.is_repeat:
            forget_answered_recalls(draft)
            await consider_checkpoint(draft)
            await recall_by_words(draft, may_reopen=True)
        return _decision(draft)

    async def reapply(self, context: PolicyContext) -> Decision | None:
        return _decision(await self._resume(context, _inherited_state(context)))

    async def _resume(self, context: PolicyContext, state: State) -> Draft:
        keys = state.text_keys()
        found = await context.store.get_many(keys) if keys else []
        texts = {key: text for key, text in zip(keys, found, strict=True) if text is not None}
        awaited = state.ordered.key if state.ordered else None
        if any(key not in texts and key != awaited for key in keys):
            context.observer.event(NAME, "checkpoint_lost")
            state = State(job=state.job)
        return Draft(context, self.settings, state, texts)


def _decision(draft: Draft) -> Decision:
    serve = functools.partial(_serve, draft)
    return Decision(
        draft.prompt,
        draft.reason,
        draft.state,
        draft.reused_tokens,
        draft.background_job,
        draft.job_cost,
        on_bill=functools.partial(keep_score, draft) if is_betting(draft) else None,
        tool=OwnTool(TOOL_NAME, MARKER_START, serve) if draft.state.gaps else None,
    )


async def _serve(draft: Draft, tool_round: ToolRound) -> Decision:
    draft.background_job, draft.job_cost = None, 0  # the first call has started it
    await recall_by_tool(draft, tool_round)
    return _decision(draft)


async def _obstacle(context: PolicyContext) -> str | None:
    """Why the model could not get back what a checkpoint would leave out."""
    prompt = context.prompt
    if obstacle := context.tool_obstacle or tool_obstacle(prompt, context.model_info):
        return obstacle
    if any(tool.name == TOOL_NAME for tool in prompt.preamble.tools):
        return f"the app has a tool named {TOOL_NAME}"
    if prompt.messages[-1].role == "system":
        return "the request ends in instructions, which may be another job's"
    if prompt.options.thinking_tokens or ("thinking" in prompt.fields and prompt.options.effort):
        return "the model's thinking may be bound to the prompt"
    if prompt.options.is_stored and (
        prompt.options.has_side_effects or await context.may_be_continued_by_id()
    ):
        return "the app may continue from the history that the vendor stores"
    return None


def _inherited_state(context: PolicyContext) -> State:
    stored = context.previous_state(NAME)
    state = decode_state(stored) if stored else State()
    if state.job is None and state.summary and not state.ordered:
        # Version 0.1 stored its checkpoint in another form. Its summary makes a new one at once.
        state.ordered, state.summary = state.summary, None
    return state


def _job_of(prompt: Conversation) -> bytes:
    """A hash of the instructions without their dates and times, since many carry the time."""
    job = hashlib.sha256()
    for message in prompt.messages[: prompt.instructions_end]:
        if (digest := message.derived.get(_job_of)) is None:
            timeless = DATE_OR_TIME.sub("", message.text).encode()
            digest = message.derived[_job_of] = hashlib.sha256(timeless).digest()
        job.update(digest)
    return job.digest()[:8]
