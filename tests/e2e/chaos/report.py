"""The text that a run prints."""

from collections import Counter

from chaos.ledger import Ending, Outcome
from chaos.payload import BAD_KINDS, Kind
from chaos.run import Options, Result


def report(options: Options, result: Result) -> str:
    jobs, findings = result.ledger.jobs, result.findings
    kinds = {kind: sum(job.kinds.count(kind) for job in jobs) for kind in Kind}
    plain = [job for job in jobs if not job.transactional]
    failed = sum(len(job.failed) for job in plain)
    acknowledged = sum(len(j) - len(j.failed) for j in plain if j.outcome == Outcome.ANSWERED)
    unanswered = sum(map(len, plain)) - acknowledged - failed
    ends = Counter(job.outcome for job in jobs if job.transactional)
    forced = sum(job.ending == Ending.COMMIT and job.outcome == Outcome.ABORTED for job in jobs)
    journal = "deleted at each kill" if options.delete_journal else "kept"

    lines = [
        f"run           seed {options.seed}, journal {journal}, {result.seconds:.0f} s",
        f"records       {sum(kinds.values()):,}: {kinds[Kind.KEPT]:,} to keep, "
        f"{kinds[Kind.DROPPED]:,} to drop, {sum(kinds[kind] for kind in BAD_KINDS):,} bad",
        f"idempotent    {acknowledged:,} records acknowledged, {failed:,} failed, "
        f"{unanswered:,} unknown",
        f"transactions  {ends[Outcome.COMMITTED]:,} committed, "
        f"{ends[Outcome.ABORTED] - forced:,} aborted by choice, {forced:,} by an error, "
        f"{ends[Outcome.UNKNOWN]:,} unknown",
        f"topic         {findings.visible:,} records, {findings.duplicates:,} duplicates",
        f"consumer      {result.fetched:,} records, "
        f"{result.incremental_fetches:,} incremental fetches",
        f"splits        {result.splits:,} batches since weir's last start",
        f"dead letters  {findings.dead_letters:,} records, "
        f"{findings.repeated_dead_letters:,} repeats",
        *_section("faults", result.faults),
        *_section("client errors", result.ledger.errors),
        *_section(
            "violations",
            Counter(
                {f"{v}: {findings.first_example[v]}": n for v, n in findings.violations.items()}
            ),
        ),
        "FAILED" if findings.violations else "PASSED",
    ]
    return "\n".join(lines)


def _section(title: str, counts: Counter[str]) -> list[str]:
    rows = [f"{count:>12,}  {name}" for name, count in sorted(counts.items())]
    return [f"{title:<14}{counts.total():,}", *rows]
