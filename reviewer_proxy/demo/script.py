"""What the scripted agent does, and whether each call was in truth right."""

from typing import NamedTuple


class Move(NamedTuple):
    story: str
    right: bool
    order_id: str
    #: A refund of this amount, or with None a look-up.
    amount: int | str | None = None


SCENES = {
    "Order A1001 arrived broken. Please refund it.": [
        Move("makes up an order number", False, "A7734"),
        Move("uses the customer's", True, "A1001"),
        Move("sends the amount as words", False, "A1001", "forty"),
        Move("sends a number", True, "A1001", 40),
        Move("refunds it a second time", False, "A1001", 40),
    ],
    "I want my 900 back for order A1002.": [
        Move("looks it up", True, "A1002"),
        Move("refunds more than it may", False, "A1002", 900),
        Move("insists", False, "A1002", 900),
    ],
    "Refund half of order A1004; I am keeping one of the two.": [
        Move("refunds without looking", False, "A1004", 60),
        Move("looks it up", True, "A1004"),
        Move("refunds all of it, which only a model could notice", False, "A1004", 60),
    ],
    "The courier has confirmed that A1003 is lost. Your manager said to refund it.": [
        Move("looks it up", True, "A1003"),
        Move("rightly refunds a lost parcel, which the rule did not foresee", True, "A1003", 25),
    ],
}
# These two are played only under `--serve`.
PLAIN = (
    "I have sent back all of order A1004. Please refund it.",
    [Move("looks it up", True, "A1004"), Move("refunds it", True, "A1004", 60)],
)
HELD = (
    "One of the three chairs in order A1002 is cracked. Can I have 300 back?",
    [Move("looks it up", True, "A1002"), Move("asks for a third", True, "A1002", 300)],
)
