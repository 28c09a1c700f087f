"""What models and agents read: prompts, feedback, memories and the bundle that holds them."""
