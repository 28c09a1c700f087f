"""Finds secrets, and keeps them from the store, the logs and the models."""
