from tokenweir_policies.builtin.json_guard.policy import JsonGuard

__all__ = ["JsonGuard"]
