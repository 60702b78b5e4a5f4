from tokenweir_policies.builtin.trial.policy import Trial

__all__ = ["Trial"]
