"""HTTP routes and the mapping of verdicts and errors to responses."""
