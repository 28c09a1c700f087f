"""What the agents' port and the admin port share: keys, limits, requests and errors."""
