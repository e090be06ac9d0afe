"""The records that the benchmarks send, and what pipelines must make of them."""

import io
import itertools
import json
import random
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import fastavro

from harness import orders
from harness.paths import ROOT

AVRO_FILE = ROOT / "src/testing/order.avsc"
AVRO = json.loads(AVRO_FILE.read_text())
TITLES = ["Walnut desk organiser", "Steel water bottle, 1 l", "Wool socks, 3 pairs"]
FILTER_AND_MASK = (
    'steps = [{ filter = "amount > 100" }, { mask = { columns = ["card"], keep_last = 4 } }]'
)
OPAQUE_BYTES = 1000

# A value, and what is left of it. That is empty if it is dropped.
Outcome = tuple[bytes, bytes]
Writer = Callable[[dict[str, Any]], bytes]
Steps = Callable[[dict[str, Any]], dict[str, Any] | None]
# A key and headers.
Metadata = tuple[bytes, dict[bytes, bytes]]


def _object(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


_TEXT = {"type": "string"}
_COUNT, _AMOUNT = ({"type": name, "minimum": 0} for name in ("integer", "number"))
JSON_SCHEMA = _object(
    id=_COUNT,
    placedAt={"type": "integer"},
    status={"enum": list(orders.STATUSES)},
    customer=_object(name=_TEXT, email=_TEXT, country=_TEXT | {"minLength": 2, "maxLength": 2}),
    card=_TEXT,
    amount=_AMOUNT,
    currency=_TEXT,
    items={
        "type": "array",
        "items": _object(sku=_TEXT, title=_TEXT, quantity=_COUNT, price=_AMOUNT),
    },
    labels={"type": "object", "additionalProperties": _TEXT},
    note={"type": ["null", "string"]},
)


def order(rng: random.Random, number: int) -> dict[str, Any]:
    customer = rng.randrange(100_000)
    return {
        "id": number,
        "placedAt": 1_790_000_000_000 + number * 250,
        "status": rng.choice(orders.STATUSES),
        "customer": {
            "name": f"Customer {customer}",
            "email": f"Buyer{customer}@Example.com",
            "country": rng.choice(["DE", "FR", "US", "JP", "BR"]),
        },
        "card": f"4111{rng.randrange(10**12):012}",
        "amount": rng.randrange(20_000) / 100,
        "currency": "EUR",
        "items": [
            {
                "sku": f"SKU-{rng.randrange(10**6):06}",
                "title": rng.choice(TITLES),
                "quantity": rng.randint(1, 4),
                "price": rng.randrange(5000) / 100,
            }
            for _ in range(rng.randint(2, 3))
        ],
        "labels": {"channel": rng.choice(["web-checkout", "mobile-app", "phone-order"])},
        "note": rng.choice([None, "Please leave the parcel at the front desk"]),
    }


def encode(schema: Any, row: dict[str, Any]) -> bytes:
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, schema, row)
    return encoded.getvalue()


def to_json(row: dict[str, Any]) -> bytes:
    return json.dumps(row, separators=(",", ":")).encode()


def avro_as_json(row: dict[str, Any]) -> bytes:
    """An Avro order in JSON, where its timestamp is text."""
    time = datetime.fromtimestamp(row["placedAt"] / 1000, UTC).isoformat(timespec="milliseconds")
    return to_json(row | {"placedAt": time.removesuffix("+00:00").removesuffix(".000") + "Z"})


def mask_card(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"card": row["card"][-4:].rjust(len(row["card"]), "*")}


def mask_three(row: dict[str, Any]) -> dict[str, Any]:
    masked = {name: "*" * len(row["customer"][name]) for name in ("name", "email")}
    return mask_card(row) | {"customer": row["customer"] | masked}


def filter_and_mask(row: dict[str, Any]) -> dict[str, Any] | None:
    return mask_card(row) if row["amount"] > 100 else None


def avro_writer(schema_id: int) -> Writer:
    schema = fastavro.parse_schema(AVRO)
    return lambda row: orders.frame(schema_id, encode(schema, row))


def json_writer(schema_id: int) -> Writer:
    return lambda row: orders.frame(schema_id, to_json(row))


def outcomes(count: int, sent: Writer, steps: Steps, written: Writer) -> Iterator[Outcome]:
    """The steps are in plain Python, so the expected bytes owe nothing to either side."""
    rng = random.Random(0)
    for number in range(count):
        row = order(rng, number)
        kept = steps(row)
        yield sent(row), written(kept) if kept else b""


def avro_orders(schema_id: int, count: int) -> Iterator[Outcome]:
    writer = avro_writer(schema_id)
    return outcomes(count, writer, filter_and_mask, writer)


def opaque(count: int) -> Iterator[Outcome]:
    rng = random.Random(0)
    return ((rng.randbytes(OPAQUE_BYTES), b"") for _ in range(count))


def numbered(number: int) -> Metadata:
    return b"%d" % number, {}


def traced(number: int) -> Metadata:
    """A UUID for a key, a W3C trace context, and the name of a service."""
    rng = random.Random(number)
    key = str(uuid.UUID(bytes=rng.randbytes(16), version=4))
    trace = f"00-{rng.randbytes(16).hex()}-{rng.randbytes(8).hex()}-01"
    return key.encode(), {b"traceparent": trace.encode(), b"source": b"checkout-service"}


def write(
    file: Path, outcomes: Iterable[Outcome], metadata: Callable[[int], Metadata] = numbered
) -> Path:
    """In the form that the load generator reads."""
    with file.open("w") as lines:
        for number, outcome in enumerate(outcomes):
            key, headers = metadata(number)
            parts = (key, *outcome, *itertools.chain(*headers.items()))
            print(*(part.hex() for part in parts), sep=",", file=lines)
    return file
