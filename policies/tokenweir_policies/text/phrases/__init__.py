"""The phrases that ship with tokenweir, and the means to learn from them."""
