"""A topology that counts events by key, for tests of what happens to its input and its state."""

import json
from collections import Counter
from collections.abc import Iterable

from harness import topologies
from harness.cluster import Cluster
from harness.records import Record
from harness.wait import until

START = 1_700_000_000_000
KEYS = 23


def config(name: str, settings: str = "", more: str = "", lease: str = "30s") -> str:
    """Reads `<name>-in`, and writes each key's count to `<name>-out`. `more` adds nodes."""
    return (
        f'{topologies.lease(name)}duration = "{lease}"\n'
        + topologies.topology(
            name,
            f'commit_interval = "100ms"\n{settings}',
            events=f'source = {{ topics = ["{name}-in"], input = {{ format = "json" }} }}',
            counts='from = "events"\ngroup_by = { keys = { key = "CAST(key AS BIGINT)" }, '
            'aggregates = { n = "count(*)" } }',
            out=topologies.json_sink("counts", f"{name}-out"),
        )
        + more
    )


def events(start: int, end: int, partitions: int = 1) -> list[Record]:
    """Numbered, and 10 ms apart."""
    return [
        Record(None, b'{"key": %d}' % (n % KEYS), (), n % partitions, timestamp=START + 10 * n)
        for n in range(start, end)
    ]


def until_counted(
    cluster: Cluster, name: str, counted: Iterable[Record], after: int = 0
) -> dict[int, int]:
    """Waits until the output has over `after` records, and each key's last one has its count."""
    expected = Counter(json.loads(record.value or b"")["key"] for record in counted)

    def latest() -> dict[int, int]:
        rows = [json.loads(record.value or b"") for record in cluster.read(f"{name}-out")]
        counts = {row["key"]: row["n"] for row in rows}
        assert all(count <= expected[key] for key, count in counts.items()), (counts, expected)
        return counts if counts == expected and len(rows) > after else {}

    until(lambda: cluster.partitions(f"{name}-out"), "the output topic")
    return until(latest, f"{expected.total()} events to be counted")
