"""What a policy is written against: contract, conversation, costs and records."""
