"""Events, and the logs and metrics that they feed."""
