"""What the policies would do to recorded traffic: `replay`, `replay --live` and `explain`."""
