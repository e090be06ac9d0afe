"""Holds what the topics contain against what the producers were told."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from chaos.ledger import Ending, Job, Ledger, Outcome
from chaos.payload import BAD_KINDS, CARD_PREFIX, Kind, masked_value, sent_value
from harness.records import Record

# Producers retry without limit, so next to nothing should fail. Faults may abort transactions.
_MOST_FAILED = 0.01
_LEAST_COMMITTED = 0.5


class Violation(StrEnum):
    LOST = "acknowledged record is missing"
    DUPLICATED = "record is there more than once"
    REORDERED = "record is behind a later one"
    LEAKED = "dropped or bad record reached the topic"
    UNMASKED = "card is not masked"
    ALTERED = "record has the wrong value or partition"
    PHANTOM = "record was never sent"
    ABORTED_VISIBLE = "record of an aborted transaction is visible"
    TORN = "transaction is visible in part"
    LEFT_OPEN = "transaction is left open"
    DEAD_LETTER_LOST = "acknowledged bad record is not in the dead-letter topic"
    DEAD_LETTER_WRONG = "dead letter is not a bad record as it was sent"
    FETCHED_UNSEEN = "consumer got a record that the fetch pipeline has not seen"
    FETCHED_WRONG = "consumer did not get each kept record once and in order"
    MOSTLY_FAILED = "too little was delivered"
    STALLED = "run could not finish"
    PANICKED = "weir panicked"


# A weir that merely crashes causes these too.
_BREAKDOWNS = {Violation.LEFT_OPEN, Violation.MOSTLY_FAILED, Violation.STALLED, Violation.PANICKED}


@dataclass
class Findings:
    violations: Counter[Violation] = field(default_factory=Counter)
    first_example: dict[Violation, str] = field(default_factory=dict)
    visible: int = 0
    duplicates: int = 0
    dead_letters: int = 0
    repeated_dead_letters: int = 0

    @property
    def has_wrong_records(self) -> bool:
        return bool(self.violations.keys() - _BREAKDOWNS)

    def flag(self, violation: Violation, example: str) -> None:
        self.violations[violation] += 1
        self.first_example.setdefault(violation, example)


@dataclass
class Topics:
    """Records in offset order within each partition."""

    committed: Iterable[Record]
    uncommitted: Iterable[Record]
    dead_letters: Iterable[Record]


def check(ledger: Ledger, topics: Topics, allow_duplicates: bool) -> Findings:
    """`allow_duplicates` excuses idempotent producers only: transactions must stay exact."""
    checker = _Checker(ledger, allow_duplicates)
    # Aborted records are on the brokers' disks too, so they must not leak either.
    for record in topics.uncommitted:
        checker.check_content(record)
    for record in topics.committed:
        checker.check_place(record)
    for record in topics.dead_letters:
        checker.check_dead_letter(record)
    for job in ledger.jobs:
        checker.check_job(job)
    checker.check_success_rates()
    return checker.findings


class _Checker:
    def __init__(self, ledger: Ledger, allow_duplicates: bool) -> None:
        self.findings = Findings()
        self._ledger = ledger
        self._allow_duplicates = allow_duplicates
        self._visible = bytearray(len(ledger.job_of))
        self._dead_lettered: set[int] = set()
        self._latest: dict[tuple[str, int], int] = {}

    def check_content(self, record: Record) -> None:
        if (number := self._number(record)) is None:
            self.findings.flag(Violation.PHANTOM, repr(record))
            return
        job = self._ledger.job_of[number]
        if job.kinds[number - job.first] != Kind.KEPT:
            self._flag(Violation.LEAKED, number)
        elif record.value != masked_value(number, job.schema_id):
            unmasked = CARD_PREFIX in (record.value or b"")
            self._flag(Violation.UNMASKED if unmasked else Violation.ALTERED, number)
        elif record.partition != job.partitions[number - job.first]:
            self._flag(Violation.ALTERED, number)

    def check_place(self, record: Record) -> None:
        if (number := self._number(record)) is None:
            return
        job = self._ledger.job_of[number]
        if self._visible[number]:
            self.findings.duplicates += 1
            if job.transactional or not self._allow_duplicates:
                self._flag(Violation.DUPLICATED, number)
            return
        self._visible[number] = True
        self.findings.visible += 1
        if job.outcome == Outcome.ABORTED or job.ending == Ending.ABORT:
            self._flag(Violation.ABORTED_VISIBLE, number)
        lane = (job.producer, record.partition)
        if number < self._latest.get(lane, -1):
            self._flag(Violation.REORDERED, number)
        else:
            self._latest[lane] = number

    def check_dead_letter(self, record: Record) -> None:
        if (number := self._number(record)) is None:
            self.findings.flag(Violation.DEAD_LETTER_WRONG, repr(record))
            return
        job = self._ledger.job_of[number]
        kind = job.kinds[number - job.first]
        if kind not in BAD_KINDS or record.value != sent_value(number, kind, job.schema_id):
            self._flag(Violation.DEAD_LETTER_WRONG, number)
        elif number in self._dead_lettered:
            self.findings.repeated_dead_letters += 1
        else:
            self._dead_lettered.add(number)
            self.findings.dead_letters += 1

    def check_job(self, job: Job) -> None:
        missing, dead_lettered = 0, self._dead_lettered
        for number, kind in enumerate(job.kinds, job.first):
            if kind == Kind.KEPT and not self._visible[number]:
                missing += 1
                if job.acknowledged(number):
                    self._flag(Violation.LOST, number)
            elif kind in BAD_KINDS and job.acknowledged(number) and number not in dead_lettered:
                self._flag(Violation.DEAD_LETTER_LOST, number)
        if job.transactional and 0 < missing < job.kinds.count(Kind.KEPT):
            self._flag(Violation.TORN, job.first)

    def check_success_rates(self) -> None:
        """A proxy that refuses everything would break none of the other rules."""
        for producer in sorted({job.producer for job in self._ledger.jobs}):
            jobs = [j for j in self._ledger.jobs if j.producer == producer]
            meant = [job for job in jobs if job.ending != Ending.ABORT]
            done = [j for j in meant if j.outcome in (Outcome.ANSWERED, Outcome.COMMITTED)]
            sent = sum(map(len, meant))
            delivered = sum(len(job) - len(job.failed) for job in done)
            least = _LEAST_COMMITTED if jobs[0].transactional else 1 - _MOST_FAILED
            if delivered < least * sent:
                example = f"{delivered} of {sent} records from {producer}"
                self.findings.flag(Violation.MOSTLY_FAILED, example)

    def _number(self, record: Record) -> int | None:
        if record.key and record.key.isdigit() and (number := int(record.key)) < len(self._visible):
            return number
        return None

    def _flag(self, violation: Violation, number: int) -> None:
        job = self._ledger.job_of[number]
        partition = job.partitions[number - job.first]
        self.findings.flag(violation, f"record {number} from {job.producer}, partition {partition}")
