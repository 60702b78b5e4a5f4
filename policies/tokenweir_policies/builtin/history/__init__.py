from tokenweir_policies.builtin.history.policy import History
from tokenweir_policies.builtin.history.settings import HistorySettings

__all__ = ["History", "HistorySettings"]
