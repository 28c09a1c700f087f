"""The τ-bench rule files, loaded together, on invented conversations."""

import json
from pathlib import Path

import pytest

from tests.client import call, exchange, user

FILES = [str(path) for path in (Path(__file__).parents[2] / "benchmarks/tau").glob("*.toml")]
RULES_ONLY = '[[review.tools]]\ntool = "*"\nreviewers = ["rules"]\n'


@pytest.fixture
def check(start):
    async def check(history, proposed, objection):
        proxy = await start(f"[review]\nrule_files = {json.dumps(FILES)}\n{RULES_ONLY}")
        calls = proposed if isinstance(proposed, list) else [proposed]
        answer = await proxy.review(*calls, messages=[user("Yes."), *history])
        if objection is None:
            assert answer["decision"] == "approve", answer
        else:
            assert objection in answer["feedback"]
            assert "could not be checked" not in answer["feedback"]

    return check


def order(**changes):
    paid = {"transaction_type": "payment", "amount": 10, "payment_method_id": "paypal_1"}
    items = [{"product_id": "lamp", "item_id": "red", "price": 10.0}]
    known = {"user_id": "ann", "status": "pending", "items": items, "payment_history": [paid]}
    return known | changes


def shop(**changes):
    methods = {"paypal_1": {}, "credit_card_1": {}, "gift_card_1": {"balance": 3}}
    prices = {"red": 10, "blue": 13.0, "gold": 20.5, "grey": 9}
    variants = {name: {"price": p, "available": name != "grey"} for name, p in prices.items()}
    return [
        *exchange(call("find_user_id_by_email", email="ann@example.test"), "ann"),
        *exchange(call("get_user_details", user_id="ann"), {"payment_methods": methods}),
        *exchange(call("get_order_details", order_id="#1"), order(**changes)),
        *exchange(call("get_product_details", product_id="lamp"), {"variants": variants}),
    ]


def swap(*new, old=("red",), method="gift_card_1"):
    items = {"item_ids": old, "new_item_ids": new}
    return call("modify_pending_order_items", order_id="#1", payment_method_id=method, **items)


def send_back(method):
    tool = "return_delivered_order_items"
    return call(tool, order_id="#1", item_ids=["red"], payment_method_id=method)


CANCEL_ORDER = call("cancel_pending_order", order_id="#1", reason="no longer needed")


async def test_a_write_that_answered_with_an_error_can_be_corrected(check):
    refused = exchange(CANCEL_ORDER, "Error: invalid reason")
    await check(shop() + refused, CANCEL_ORDER, None)


REFUND = {"transaction_type": "refund", "amount": 30, "payment_method_id": "gift_card_1"}
REFUNDED = exchange(call("cancel_pending_order", order_id="#2"), order(payment_history=[REFUND]))
REPAY = call("modify_pending_order_payment", order_id="#1", payment_method_id="gift_card_1")


@pytest.mark.parametrize(
    ("history", "proposed", "objection"),
    [
        (shop(), CANCEL_ORDER, None),
        (shop()[2:], CANCEL_ORDER, "Identify the user"),
        (shop()[:4], CANCEL_ORDER, "Look up this order"),
        (shop(user_id="bob"), CANCEL_ORDER, "someone other"),
        (shop(status="delivered"), CANCEL_ORDER, "exactly 'pending'"),
        (shop(), [swap("blue"), CANCEL_ORDER], "nothing after it"),
        (shop(), call("modify_user_address", user_id="bob"), "whom you identified"),
        (shop(), swap("blue"), None),
        (shop()[:6], swap("blue"), None),
        (shop(), swap("blue", "blue", old=["red", "red"]), "no more often"),
        (shop(), swap("red"), "must differ"),
        (shop(), swap("shoe"), "same product"),
        (shop(), swap("grey"), "out of stock"),
        (shop(), swap("blue", method="paypal_2"), "in the user's profile"),
        (shop(), swap("gold"), "does not cover the price"),
        (shop() + REFUNDED, swap("gold"), None),
        (shop(), REPAY, "does not cover the order"),
        (shop(status="delivered"), send_back("paypal_1"), None),
        (shop(status="delivered"), send_back("credit_card_1"), "A refund goes to"),
    ],
)
async def test_retail(check, history, proposed, objection):
    await check(history, proposed, objection)


def leg(number, destination="BBB", date="2024-06-01"):
    return {"flight_number": number, "origin": "AAA", "destination": destination, "date": date}


TRIP = {"user_id": "ann", "origin": "AAA", "destination": "BBB", "flight_type": "one_way"}
TRIP |= {"cabin": "economy", "passengers": [{}, {}], "insurance": "no"}
TRIP |= {"total_baggages": 1, "nonfree_baggages": 0}


def reservation(**changes):
    known = {"reservation_id": "R1", "created_at": "2024-05-01T09:00:00", "payment_history": []}
    return TRIP | known | {"flights": [leg("F1") | {"price": 80}]} | changes


def airline(**changes):
    methods = {"credit_card_1": {}, "gift_card_1": {"amount": 20}, "certificate_1": {"amount": 900}}
    offer = {"available_seats": {"economy": 2, "business": 1}, "date": None}
    offer |= {"prices": {"economy": 100, "business": 300}}
    profile = {"membership": "regular", "payment_methods": methods}
    found = [leg("F2") | offer, leg("F3", "CCC") | offer]
    return [
        *exchange(call("get_user_details", user_id="ann"), profile),
        *exchange(call("get_reservation_details", reservation_id="R1"), reservation(**changes)),
        *exchange(call("search_direct_flight", date="2024-06-01"), found),
    ]


def book(amount=200, flight="F2", method="credit_card_1", **changes):
    paid = [{"payment_id": method, "amount": amount}]
    return call("book_reservation", **TRIP | changes, flights=[leg(flight)], payment_methods=paid)


def change(flight, cabin="economy", method="credit_card_1"):
    tool = "update_reservation_flights"
    return call(tool, reservation_id="R1", cabin=cabin, flights=[leg(flight)], payment_id=method)


def bags(total, nonfree):
    counts = {"total_baggages": total, "nonfree_baggages": nonfree}
    tool = "update_reservation_baggages"
    return call(tool, reservation_id="R1", payment_id="credit_card_1", **counts)


def status(text):
    return exchange(call("get_flight_status", flight_number="F1", date="2024-06-01"), text)


def certificate(amount):
    return call("send_certificate", user_id="ann", amount=amount)


CANCEL = call("cancel_reservation", reservation_id="R1")
CANCELLED = exchange(CANCEL, reservation(status="cancelled"))
INSURED = airline(insurance="yes")


@pytest.mark.parametrize(
    ("history", "proposed", "objection"),
    [
        (airline(), book(), None),
        (airline(), book(310.0, insurance="yes", total_baggages=3, nonfree_baggages=1), None),
        (airline(), book(100), "must add up"),
        (airline(), book(flight="F9"), "a search has shown"),
        (airline(), book(flight="F3"), "must lead"),
        (airline(), book(600, cabin="business"), "too few seats"),
        (airline(), book(total_baggages=3), "free allowance"),
        (airline(), book(method="gift_card_1"), "more than it holds"),
        (airline(), change("F2"), None),
        (airline(), change("F3"), "keep the origin"),
        (airline(), change("F2", method="certificate_1"), "gift card or credit card"),
        (airline(), change("F2", method="gift_card_1"), "does not cover"),
        (airline(cabin="basic_economy"), change("F2", "basic_economy"), "cannot change"),
        (airline(cabin="basic_economy"), change("F1"), None),
        (airline(), bags(3, 1), None),
        (airline(), bags(2, 1), "free allowance"),
        (airline(), bags(0, 0), "not removed"),
        (airline(), CANCEL, "over 24 hours old"),
        (airline(created_at="2024-05-14T16:00:00"), CANCEL, None),
        (airline() + status("cancelled"), CANCEL, None),
        (airline() + exchange(change("F1", "business"), reservation()), CANCEL, None),
        (airline(user_id="bob", cabin="business"), CANCEL, "Check both ids"),
        (airline(cabin="business", flights=[leg("F1", date="2024-05-02")]), CANCEL, "has left"),
        (INSURED + CANCELLED, CANCEL, "only once"),
        (airline(), certificate(200), "regular member"),
        (INSURED + status("cancelled"), certificate(200), None),
        (INSURED + status("landed"), certificate(200), "Nothing else"),
        (INSURED + status("delayed"), certificate(100), "only after"),
        (INSURED + status("delayed") + CANCELLED, certificate(100), None),
        (INSURED + exchange(certificate(200), "Sent"), certificate(200), "already has"),
    ],
)
async def test_airline(check, history, proposed, objection):
    await check(history, proposed, objection)
