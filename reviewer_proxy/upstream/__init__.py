"""Clients for reviewer models and tool backends."""
