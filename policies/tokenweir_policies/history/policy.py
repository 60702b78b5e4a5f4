"""Replaces old turns with a summary and pinned facts, when that pays, and recalls them on demand.

The forwarded prompt changes only at a checkpoint. In between it grows, so the vendor's cache holds.
"""

from tokenweir_policies.contract import Change, Policy, Turn
from tokenweir_policies.history.checkpoints import CheckpointingDraft
from tokenweir_policies.history.draft import NAME, Draft, is_over_ceiling
from tokenweir_policies.history.settings import HistorySettings


class History(Policy[HistorySettings]):
    name = NAME
    purpose = "replaces old turns with a summary and pinned facts, when that pays"
    settings_type = HistorySettings

    async def on_request(self, turn: Turn) -> Change | None:
        if turn.original.options.has_hidden_history:
            return None
        is_over = is_over_ceiling(turn.prompt, self.settings)
        if turn.inherited is None and not is_over:
            return None
        draft = await CheckpointingDraft.resume(turn, self.settings)
        if not turn.is_repeat or (is_over and not draft.state.has_checkpoint):
            await draft.decide()
        return draft.change()

    async def repeat(self, turn: Turn) -> Change | None:
        return (await Draft.resume(turn, self.settings)).change()
