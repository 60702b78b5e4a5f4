"""Where conversation state is kept."""
