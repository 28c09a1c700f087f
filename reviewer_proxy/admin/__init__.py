"""The admin port's API: who is asking, what they can do, and its OpenAPI document."""
