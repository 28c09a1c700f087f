"""Offline learners, which serving never imports."""
