"""The text that reviewers and agents read: bundles, prompts and feedback."""
