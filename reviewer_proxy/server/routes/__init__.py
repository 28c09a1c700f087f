"""The routes of the agents' port."""
