"""The running proxy: its ports, tenants and workers."""
