"""Checks results against contracts, and tells the agent what is wrong with one."""
