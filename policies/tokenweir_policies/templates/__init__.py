"""What recurs in an app's prompts, learnt from its traffic. Only hashes and counts are kept."""
