"""Records, labels and sessions on disk."""
