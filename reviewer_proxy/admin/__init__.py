"""The admin port: its API, its console, and what operators can do there."""
