"""The rules that the tests of the Python API and of the integrations share."""

from tests.client import LIMIT_RULE

ONCE = "This order was already refunded."
RULES = f"""{LIMIT_RULE}
[[rules]]
tool = "refund"
deny_if = 'calls.exists(c, c.tool == "refund" && !c.failed && c.args.order_id == args.order_id)'
message = "{ONCE}"
"""
