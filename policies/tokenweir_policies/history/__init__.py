from tokenweir_policies.history.policy import History
from tokenweir_policies.history.settings import HistorySettings

__all__ = ["History", "HistorySettings"]
