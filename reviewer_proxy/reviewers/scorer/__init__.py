"""A small local model that gives a draft a risk."""
