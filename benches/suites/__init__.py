"""Each suite measures on the rig, checks what was written or read, and gives its rows."""

from collections.abc import Callable, Iterable

from benches.results import Row
from benches.rig import Rig
from benches.suites import (
    distance,
    filtering,
    footprint,
    frames,
    growth,
    in_process,
    latency,
    operators,
    passthrough,
    pipelines,
    sessions,
    sharing,
    topology,
)

SUITES: dict[str, Callable[[Rig], Iterable[Row]]] = {
    "in-process": in_process.measure,
    "passthrough": passthrough.measure,
    "tls": passthrough.measure_tls,
    "latency": latency.measure,
    "distance": distance.measure,
    "memory": footprint.measure_memory,
    "start": footprint.measure_start,
    "growth": growth.measure,
    "neighbour": sharing.measure_neighbour,
    "cores": sharing.measure_cores,
    "pipelines": pipelines.measure,
    "lz4": pipelines.measure_lz4,
    "fetch": pipelines.measure_fetch,
    "sessions": sessions.measure,
    "filter": filtering.measure,
    "headers": filtering.measure_headers,
    "polars": frames.measure,
    "aggregate": topology.measure_cpu,
    "live": topology.measure_live,
    "table-join": operators.measure_join,
    "sessionize": operators.measure_sessions,
    "top": operators.measure_top,
    "state": topology.measure_state,
    "slots": topology.measure_slots,
}
