"""What tokenweir decides: the conversation view, the cost model and the policies. No I/O."""
