"""The operator's rules, in CEL."""
