"""One thin file for each agent framework."""
