"""A small local model that gives each draft a risk, and says where it lies."""
