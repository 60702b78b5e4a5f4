from tokenweir_policies.builtin.clean.policy import Clean, CleanSettings

__all__ = ["Clean", "CleanSettings"]
