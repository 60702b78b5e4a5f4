"""What is known of each vendor and model."""
