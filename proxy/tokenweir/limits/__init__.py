"""What an operator allows: budgets, rates and load. No header skips these."""
