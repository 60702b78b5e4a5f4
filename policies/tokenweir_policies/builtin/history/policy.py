"""Replaces old turns with a summary and pinned facts, when that pays, and recalls them on demand.

The forwarded prompt changes only at a checkpoint. In between it grows, so the vendor's cache holds.
"""

from tokenweir_policies.builtin.history.checkpoints import CheckpointingDraft
from tokenweir_policies.builtin.history.draft import NAME, Draft, is_over_ceiling
from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.core.policy import Decision, Policy, PolicyContext


class History(Policy[HistorySettings]):
    name = NAME
    purpose = "replaces old turns with a summary and pinned facts, when that pays"
    settings_type = HistorySettings

    async def on_request(self, context: PolicyContext) -> Decision | None:
        if context.original.options.has_hidden_history:
            return None
        is_over = is_over_ceiling(context.prompt, self.settings)
        if context.inherited is None and not is_over:
            return None
        draft = await CheckpointingDraft.resume(context, self.settings)
        if not context.is_repeat or (is_over and not draft.state.has_checkpoint):
            await draft.decide()
        return draft.decision()

    async def reapply(self, context: PolicyContext) -> Decision | None:
        return (await Draft.resume(context, self.settings)).decision()
