from tokenweir_policies.builtin.keep_warm.policy import KeepWarm

__all__ = ["KeepWarm"]
