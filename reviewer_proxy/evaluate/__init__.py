"""Offline replay of labelled drafts through the review chain."""
