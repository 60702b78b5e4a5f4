from tokenweir_policies.builtin.stable_prefix.policy import StablePrefix

__all__ = ["StablePrefix"]
