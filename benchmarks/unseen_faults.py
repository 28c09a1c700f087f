"""Further faults to inject into a result, in the same form as those in faults.py.

These kinds were written after the contract miner was finished, without sight of it. The first
four are explicit: the result says that something failed. The rest are silent.
"""

import copy
import json
import re

from benchmarks.faults import changing, is_scalar, places
from benchmarks.later_faults import is_record, is_text, one_of, replacing

LONG_DIGITS = re.compile(r"[1-9][0-9]{7,19}")

MAINTENANCE = (
    "We are down for scheduled maintenance and will be back shortly.",
    '{"maintenance": true, "message": "Service is temporarily offline", "retry_after": 1800}',
    '{"status": "unavailable", "message": "An upgrade is in progress. Try again later."}',
    "This endpoint has been temporarily disabled by an administrator.",
)
DATABASE_REFUSALS = (
    "FATAL: sorry, too many clients already",
    "SQLSTATE[40001]: Deadlock found when trying to get lock; try restarting transaction",
    "ORA-01555: snapshot too old: rollback segment number 9 too small",
    "LOADING Redis is loading the dataset in memory",
    '{"ok": 0, "errmsg": "node is recovering", "code": 13436}',
)
XML_FAULTS = (
    '<soap:Envelope xmlns:soap="http://schemas.xmlsoap.org/soap/envelope/"><soap:Body>'
    "<soap:Fault><faultcode>soap:Server</faultcode>"
    "<faultstring>Server was unable to process request.</faultstring>"
    "</soap:Fault></soap:Body></soap:Envelope>",
    '<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>NoSuchBucket</Code>'
    "<Message>The specified bucket does not exist</Message></Error>",
)
OMISSIONS = (
    "[omitted: response exceeded the maximum size]",
    "<max depth reached, value not serialised>",
    "... (truncated, payload too large)",
)


def is_collection(value):
    return isinstance(value, dict | list) and bool(value)


def everywhere(fits, change):
    """A fault that changes every such value inside the result, as a serialiser's setting would."""

    def changed(part):
        if isinstance(part, dict):
            return {key: visited(each) for key, each in part.items()}
        return [visited(each) for each in part] if isinstance(part, list) else part

    def visited(part):
        return change(changed(part)) if fits(part) else changed(part)

    def fault(value, draw, others):
        text = json.dumps(changed(value))
        return text if text != json.dumps(value) else None

    return fault


def printed_not_serialised(value, draw, others):
    """A handler returns its language's own printed form of the object in place of JSON."""
    if not is_collection(value):
        return None
    return repr(value) if repr(value) != json.dumps(value) else None


def envelope_left_on(value, draw, others):
    """A gateway or a cache hands over its own wrapper instead of what is inside it."""
    wrappers = (
        {"statusCode": 200, "headers": {"Content-Type": "application/json"}, "body": value},
        {"value": value, "ttl": 300, "storedAt": 1715774400},
        {"jsonrpc": "2.0", "id": 1, "result": value},
    )
    return json.dumps(draw.choice(wrappers))


def blank(part):
    if isinstance(part, dict):
        return {key: blank(each) for key, each in part.items()}
    return type(part)()


def default_record(value, draw, others):
    """A failed read goes unchecked, and the record is sent with every field at its zero value."""
    return json.dumps(blank(value)) if is_record(value) and blank(value) != value else None


def shifted_columns(value, draw, others):
    """Rows are read by position after a column has moved, so values land in the next field."""

    def columns(record):
        return [key for key, each in record.items() if is_scalar(each)]

    def look(cell):
        return type(cell), any(character.isdigit() for character in str(cell))

    def shows(part):
        # Among values that all look alike, nobody could tell that they had moved.
        keys = columns(part) if is_record(part) else ()
        return len(keys) > 2 and len({look(part[key]) for key in keys}) > 1

    def shifted(record):
        keys = columns(record)
        return record | {key: record[keys[at - 1]] for at, key in enumerate(keys)}

    return changing(shows, shifted)(value, draw, others)


def minor_units(value, draw, others):
    """Decimals are stored as whole hundredths, and a release leaves out the conversion back."""
    value = copy.deepcopy(value)
    found = list(places(value, lambda part: isinstance(part, float) and 0 < abs(part) < 1e15))
    # Without a fraction to lose, the result could pass for one with larger amounts.
    if all(container[key].is_integer() for container, key in found):
        return None
    for container, key in found:
        container[key] = round(container[key] * 100)
    return json.dumps(value)


UNSEEN = {
    "maintenance notice": one_of(MAINTENANCE),
    "database refusal": one_of(DATABASE_REFUSALS),
    # A legacy service or an object store behind the API fails in its own format.
    "XML fault": one_of(XML_FAULTS),
    # A layer with a size limit drops part of the result, and leaves a note in its place.
    "part omitted for size": replacing(is_collection, OMISSIONS),
    "printed, not serialised": printed_not_serialised,
    "envelope left on": envelope_left_on,
    # A bridge from XML cannot tell a list of one from a single element.
    "list of one collapsed": everywhere(
        lambda part: isinstance(part, list) and len(part) == 1, lambda rows: rows[0]
    ),
    # An export infers that long strings of digits are numbers, and rounds them.
    "identifiers in scientific notation": everywhere(
        lambda part: is_text(part) and LONG_DIGITS.fullmatch(part),
        lambda digits: f"{int(digits):.5E}",
    ),
    # A filter for sensitive data, meant for the logs, runs on the response.
    "masked value": replacing(is_text, ("[REDACTED]", "********", "[FILTERED]", "xxxx")),
    "default record": default_record,
    "shifted columns": shifted_columns,
    "minor units": minor_units,
}
