from tokenweir_policies.clean.policy import Clean, CleanSettings

__all__ = ["Clean", "CleanSettings"]
