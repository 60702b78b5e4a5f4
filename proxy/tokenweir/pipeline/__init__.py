"""One request, from admission to its ledger entry."""
