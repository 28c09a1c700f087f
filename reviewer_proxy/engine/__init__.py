"""Takes a review from its request to its record."""
