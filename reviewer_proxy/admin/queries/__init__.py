"""Finds, reads, annotates and exports records. These calls block."""
