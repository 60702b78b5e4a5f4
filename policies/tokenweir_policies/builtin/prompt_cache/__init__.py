from tokenweir_policies.builtin.prompt_cache.policy import PromptCache

__all__ = ["PromptCache"]
