from tokenweir_policies.json_guard.policy import JsonGuard

__all__ = ["JsonGuard"]
