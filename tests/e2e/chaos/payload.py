"""The numbered records, the pipelines that they meet, and what those should make of them.

Values are encoded by hand: a run has millions, and the expected bytes owe nothing to weir.
"""

from enum import IntEnum
from typing import Any

TOPIC = "payments"
DEAD_LETTER_TOPIC = "dead-letters"
SUBJECT = f"{TOPIC}-value"

PIPELINE = f"""
[[pipeline]]
name = "clean-payments"
on = "produce"
topics = ["{TOPIC}"]
on_error = "dead-letter"
dead_letter_topic = "{DEAD_LETTER_TOPIC}"
dead_letter_raw = true
partial_transactions = true
steps = [
  {{ filter = "status <> 'TEST'" }},
  {{ require = "amount >= 0" }},
  {{ mask = {{ columns = ["card"], keep_last = 4 }} }},
  {{ set_headers = {{ padding = "repeat('x', 40)" }} }},
]
"""


def config(revision: int) -> str:
    """Revisions do the same, but a reload from one to another replaces the fetch pipeline."""
    return f"""{PIPELINE}
[[pipeline]]
name = "narrow-payments"
on = "fetch"
topics = ["{TOPIC}"]
steps = [
  {{ filter = "right(reference, 1) <> '7'" }},
  {{ mask = {{ columns = ["card"] }} }},
  {{ set_headers = {{ revision = "repeat('r', {60 + revision % 2})" }} }},
]
"""


class Kind(IntEnum):
    KEPT = 0
    DROPPED = 1
    REFUND = 2  # Breaks the `require` rule.
    TRUNCATED = 3  # Does not decode.


BAD_KINDS = (Kind.REFUND, Kind.TRUNCATED)
CARD_PREFIX = b"411111"

# By kind: Avro for the status, the amount (21, or -21), and the card's length (16, or 63).
_LEADING_FIELDS = (b"\x00\x2a\x20", b"\x02\x2a\x20", b"\x00\x29\x20", b"\x00\x2a\x7e")
_REFERENCE_LENGTH = b"\x14"


def schema(revision: int) -> dict[str, Any]:
    """Revisions encode alike, but each gets an id of its own that weir must look up."""
    return {
        "type": "record",
        "name": "Payment",
        "doc": f"Revision {revision}",
        "fields": [
            {"name": "status", "type": {"type": "enum", "name": "S", "symbols": ["PAID", "TEST"]}},
            {"name": "amount", "type": "int"},
            {"name": "card", "type": "string"},
            {"name": "reference", "type": "string"},
        ],
    }


def sent_value(number: int, kind: int, schema_id: int) -> bytes:
    return _encode(number, kind, schema_id, b"%b%010d" % (CARD_PREFIX, number))


def masked_value(number: int, schema_id: int) -> bytes:
    return _encode(number, Kind.KEPT, schema_id, b"************%04d" % (number % 10_000))


def is_fetched(number: int) -> bool:
    return number % 10 != 7


def fetched_datum(number: int) -> bytes:
    """What the fetch pipeline leaves behind the schema prefix."""
    return _encode(number, Kind.KEPT, 0, b"*" * 16)[5:]


def _encode(number: int, kind: int, schema_id: int, card: bytes) -> bytes:
    parts = (schema_id.to_bytes(4), _LEADING_FIELDS[kind], card, _REFERENCE_LENGTH, number)
    return b"\0%b%b%b%b%010d" % parts
