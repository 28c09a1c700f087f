"""The chain of reviewers, and the strategies that run it."""
