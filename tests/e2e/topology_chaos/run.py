"""One run, and the text that it prints."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness.cluster import Cluster
from harness.records import stream
from harness.registry import Registry
from harness.topologies import held
from harness.wait import until
from harness.weir import Weir
from topology_chaos import operators
from topology_chaos.faults import HAND_OVER, JOIN, TAKEOVER, Faults, Observations
from topology_chaos.oracle import Comparison, Oracle
from topology_chaos.workload import INPUTS, NAME, OUTPUTS, SLOTS, Writer, config

_MEMBERS = 3
_BROKER_PROPERTIES = {
    # A dead broker loses its partitions, and may register again, after 3 s instead of 9.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    "replica.fetch.backoff.ms": "100",
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "transaction.state.log.min.isr": "2",
}
_LENIENT_SECONDS = 20
_PATIENCE = 60

Lines = list[tuple[str, str]]


@dataclass(frozen=True)
class Options:
    seed: int
    rounds: int
    rate: int
    lease: float
    lenient: bool


def run(options: Options, directory: Path) -> tuple[str, bool]:
    """Returns the report, and whether the run passed."""
    started, oracle = time.monotonic(), Oracle(directory)
    with ExitStack() as running:
        cluster = running.enter_context(Cluster(directory / "kafka", properties=_BROKER_PROPERTIES))
        registry = running.enter_context(Registry())
        # Every partition that a transaction touches costs the brokers a marker.
        for topic, partitions in (INPUTS | dict.fromkeys(OUTPUTS, 1) | {"totals": 2}).items():
            cluster.create_topic(topic, partitions, replicas=3)
        writer = Writer(cluster.bootstrap, registry, options.seed, options.rate)
        toml = config(options.lease, rate=options.rate)
        members = [
            Weir(directory / f"weir-{n}", cluster.bootstrap, registry.url, toml)
            for n in range(_MEMBERS)
        ]
        faults = Faults(options.seed, cluster, members, options.lease, options.rate)
        with writer.writing():
            for member in members:
                running.enter_context(member)
            faults.inject(options.rounds)
        for topic in INPUTS:
            oracle.load(topic, stream(cluster.bootstrap, topic))
        described = oracle.describe_input()
        comparisons = _final_output(cluster, members, oracle)

    seen, ended = faults.seen, writer.transactions
    if any("panicked at" in member.log() for member in members):
        seen.violations.append("weir panicked")
    if stale := oracle.stale_updates():
        seen.violations.append(f"{stale:,} updates of a total repeat or go back")
    seconds = time.monotonic() - started
    lines = [
        ("run", f"seed {options.seed}, a lease of {options.lease:g} s, {seconds:.0f} s"),
        ("input", described),
        ("transactions", f"{ended['committed']:,} committed, {ended['aborted']:,} aborted"),
        *(("fault", f"{count} x {name}") for name, count in sorted(seen.faults.items())),
        *_judge_output(comparisons, seen),
        *_judge_ownership(options, seen),
        *(("violation", violation) for violation in seen.violations),
    ]
    report = "".join(f"{title:<17}{text}\n" for title, text in lines)
    return report + ("FAILED" if seen.violations else "PASSED"), not seen.violations


def _final_output(cluster: Cluster, members: list[Weir], oracle: Oracle) -> dict[str, Comparison]:
    def compare() -> dict[str, Comparison]:
        topics = [topic for topic in OUTPUTS if topic != operators.TOPIC]
        for topic in topics:
            oracle.load(topic, stream(cluster.bootstrap, topic))
        shared = oracle.compare_operators(stream(cluster.bootstrap, operators.TOPIC))
        return {topic: oracle.compare(topic) for topic in topics} | shared

    def has_no_lag() -> bool:
        slots = [slot for member in members for slot in held(member, NAME).values()]
        # Reports on the tables keep the shuffle busy.
        return [slot["lag"] for slot in slots] == [0] * SLOTS

    until(has_no_lag, "the members to read all input")
    deadline = time.monotonic() + _PATIENCE
    while (
        any(it.missing or it.surplus for it in compare().values()) and time.monotonic() < deadline
    ):
        pass
    # Anything that they would still write is surplus.
    for member in members:
        member.process.terminate()
    for member in members:
        member.process.wait()
    return compare()


def _judge_output(comparisons: dict[str, Comparison], seen: Observations) -> Lines:
    for topic, found in comparisons.items():
        if not found.expected:
            seen.violations.append(f"the input gives no rows for {topic}")
        for kind, rows in {"missing": found.missing, "surplus": found.surplus}.items():
            if rows:
                seen.violations.append(f"{topic} has {kind} rows, such as {rows[0]}")
    return [
        (topic, f"{c.expected:,} rows due, {len(c.missing):,} missing, {len(c.surplus):,} surplus")
        for topic, c in comparisons.items()
    ]


def _judge_ownership(options: Options, seen: Observations) -> Lines:
    lines = [("woken owners", f"{seen.batches_after_waking:,} later batches checked by epoch")]
    if not seen.batches_after_waking:
        seen.violations.append("no batch shows who wrote after a frozen owner woke")
    # The default stagger is a sixth of the lease. A join's time includes the start of the process.
    for kind, target in {TAKEOVER: options.lease * 7 / 6, HAND_OVER: 3, JOIN: None}.items():
        taken, restored = zip(*seen.moves[kind], strict=True)
        text = (
            f"{len(taken)} times; taken after {median(taken):.2f} s, at most {max(taken):.2f}; "
            f"restored after {median(restored):.2f} s, at most {max(restored):.2f}"
        )
        lines.append((kind, text + (f"; target {target:.2f}" if target else "")))
        if target and max(taken) > target + options.lenient * _LENIENT_SECONDS:
            seen.violations.append(f"a {kind} took {max(taken):.2f} s")

    lines.append(("balance", f"at most {seen.most_over_share} over ceil(slots / members)"))
    lines.append(("joins", f"{sum(seen.disturbed)} slots of other members moved or restarted"))
    # On a starved machine a member can miss its turn or its renewal, and so lose a slot.
    if seen.most_over_share > 1 + options.lenient:
        seen.violations.append("a member held more than its share and one")
    if (min if options.lenient else max)(seen.disturbed):
        seen.violations.append("a join disturbed other slots")
    return lines
