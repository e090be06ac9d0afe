"""Short chaos runs, and proof that their checker notices each kind of violation."""

import io
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import fastavro
import pytest

from chaos.checker import Findings, Topics, Violation, check
from chaos.consumer import Reads
from chaos.ledger import Ending, Ledger, Outcome
from chaos.payload import Kind, fetched_datum, masked_value, schema, sent_value
from harness.records import Record
from harness.weir import weir_binary

SCHEMA_ID = 7
KEPT, DROPPED, REFUND = Kind.KEPT, Kind.DROPPED, Kind.REFUND


def run_chaos(*arguments: str) -> str:
    """Returns the report of a run that has every kind of fault."""
    size = ["--records", "100000", "--faults", "14"]
    command = [sys.executable, "-m", "chaos", "--weir", str(weir_binary()), *size, *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def duplicates(report: str) -> int:
    (count,) = re.findall(r"([\d,]+) duplicates", report)
    return int(count.replace(",", ""))


def test_records_arrive_exactly_once_under_faults() -> None:
    report = run_chaos("--seed", "1")
    assert duplicates(report) == 0
    assert not re.search(r"splits +0 ", report)
    assert re.search(r"consumer .* [1-9][\d,]* incremental fetches", report)


def test_nothing_is_lost_when_the_journal_is_deleted_at_each_kill() -> None:
    assert "journal deleted" in run_chaos("--seed", "2", "--delete-journal")


def decode(value: bytes) -> object:
    assert value[:5] == b"\0\0\0\0\7"
    return fastavro.schemaless_reader(io.BytesIO(value[5:]), schema(0), None)


def test_the_hand_encoded_values_are_avro() -> None:
    paid = {"status": "PAID", "amount": 21, "card": "4111110000123456", "reference": "0000123456"}
    assert decode(sent_value(123456, KEPT, SCHEMA_ID)) == paid
    assert decode(sent_value(123456, DROPPED, SCHEMA_ID)) == paid | {"status": "TEST"}
    assert decode(sent_value(123456, REFUND, SCHEMA_ID)) == paid | {"amount": -21}
    assert decode(masked_value(123456, SCHEMA_ID)) == paid | {"card": "************3456"}
    with pytest.raises(EOFError):
        decode(sent_value(123456, Kind.TRUNCATED, SCHEMA_ID))


def masked(*numbers: int) -> list[Record]:
    return [Record(b"%d" % number, masked_value(number, SCHEMA_ID)) for number in numbers]


def raw(number: int, kind: Kind) -> list[Record]:
    return [Record(b"%d" % number, sent_value(number, kind, SCHEMA_ID))]


def small_ledger() -> Ledger:
    """0 to 4 are idempotent. 5 to 7 were committed, 8 and 9 aborted; 10 and 11 are in doubt."""
    ledger = Ledger()
    for producer, kinds, ending, outcome in [
        ("idempotent", [KEPT, DROPPED, KEPT, REFUND, KEPT], Ending.NONE, Outcome.ANSWERED),
        ("transactional", [KEPT, DROPPED, KEPT], Ending.COMMIT, Outcome.COMMITTED),
        ("transactional", [KEPT, KEPT], Ending.ABORT, Outcome.ABORTED),
        ("transactional", [KEPT, KEPT], Ending.COMMIT, Outcome.UNKNOWN),
    ]:
        job = ledger.add(producer, bytes(kinds), bytes(len(kinds)), SCHEMA_ID, ending)
        job.outcome = outcome
    return ledger


@dataclass(frozen=True)
class Contents:
    """By default, what a faultless weir makes of `small_ledger`."""

    idempotent: Sequence[Record] = tuple(masked(0, 2, 4))
    committed: Sequence[Record] = tuple(masked(5, 7))
    aborted: Sequence[Record] = tuple(masked(8, 9))
    dead_letters: Sequence[Record] = tuple(raw(3, REFUND))

    def check(self, ledger: Ledger | None = None, allow_duplicates: bool = False) -> Findings:
        visible = [*self.idempotent, *self.committed]
        topics = Topics(visible, [*visible, *self.aborted], self.dead_letters)
        return check(ledger or small_ledger(), topics, allow_duplicates)


SOUND = {
    "doubtful transaction absent": Contents(),
    "doubtful transaction whole": Contents(committed=masked(5, 7, 10, 11)),
    "dead letter repeated": Contents(dead_letters=raw(3, REFUND) * 2),
}

DOCTORED = {
    "lost": (Contents(idempotent=masked(0, 4)), Violation.LOST),
    "lost transaction": (Contents(committed=[]), Violation.LOST),
    "reordered": (Contents(idempotent=masked(0, 4, 2)), Violation.REORDERED),
    "dropped": (Contents(idempotent=masked(0, 1, 2, 4)), Violation.LEAKED),
    "bad": (Contents(idempotent=masked(0, 2, 3, 4)), Violation.LEAKED),
    "unmasked": (Contents(idempotent=masked(0, 2) + raw(4, KEPT)), Violation.UNMASKED),
    "unmasked though aborted": (Contents(aborted=raw(8, KEPT)), Violation.UNMASKED),
    "value of another": (
        Contents(idempotent=[*masked(0, 2), replace(masked(2)[0], key=b"4")]),
        Violation.ALTERED,
    ),
    "wrong partition": (
        Contents(idempotent=[*masked(0, 2), replace(masked(4)[0], partition=1)]),
        Violation.ALTERED,
    ),
    "phantom": (Contents(idempotent=masked(0, 2, 4, 12)), Violation.PHANTOM),
    "aborted": (Contents(committed=masked(5, 7, 8, 9)), Violation.ABORTED_VISIBLE),
    "torn": (Contents(committed=masked(5, 7, 10)), Violation.TORN),
    "repeat in a transaction": (Contents(committed=masked(5, 7, 7)), Violation.DUPLICATED),
    "no dead letter": (Contents(dead_letters=[]), Violation.DEAD_LETTER_LOST),
    "good dead letter": (
        Contents(dead_letters=raw(3, REFUND) + raw(0, KEPT)),
        Violation.DEAD_LETTER_WRONG,
    ),
    "altered dead letter": (
        Contents(dead_letters=raw(3, REFUND) + masked(3)),
        Violation.DEAD_LETTER_WRONG,
    ),
}


@pytest.mark.parametrize("case", SOUND)
def test_the_checker_accepts_sound_topics(case: str) -> None:
    assert not SOUND[case].check().violations


@pytest.mark.parametrize("allow_duplicates", [False, True])
@pytest.mark.parametrize("case", DOCTORED)
def test_the_checker_flags_doctored_topics(case: str, allow_duplicates: bool) -> None:
    contents, violation = DOCTORED[case]
    assert set(contents.check(allow_duplicates=allow_duplicates).violations) == {violation}


def test_duplicates_are_excused_only_without_a_journal() -> None:
    contents = Contents(idempotent=masked(0, 2, 0, 2, 4))
    assert contents.check().violations == {Violation.DUPLICATED: 2}
    excused = contents.check(allow_duplicates=True)
    assert (excused.duplicates, excused.violations) == (2, {})


def test_failed_records_may_be_missing_but_must_be_rare() -> None:
    ledger = small_ledger()
    ledger.jobs[0].failed = {2, 3, 4}
    findings = Contents(idempotent=masked(0), dead_letters=[]).check(ledger)
    assert set(findings.violations) == {Violation.MOSTLY_FAILED}


def test_most_transactions_must_commit() -> None:
    ledger = small_ledger()
    ledger.jobs[1].outcome = Outcome.ABORTED
    assert set(Contents(committed=[]).check(ledger).violations) == {Violation.MOSTLY_FAILED}


def test_a_breakdown_does_not_pass_for_wrong_records() -> None:
    sound, duplicated = Contents().check(), Contents(idempotent=masked(0, 2, 2, 4)).check()
    assert not sound.has_wrong_records
    for findings in (sound, duplicated):
        findings.flag(Violation.STALLED, "")
        findings.flag(Violation.PANICKED, "")
    assert (sound.has_wrong_records, duplicated.has_wrong_records) == (False, True)


@pytest.mark.parametrize(
    ("got", "unchanged", "violations"),
    [
        ([1, 2], [], set()),
        ([1], [], {Violation.FETCHED_WRONG}),
        ([2, 1], [], {Violation.FETCHED_WRONG}),
        ([1], [2], {Violation.FETCHED_UNSEEN}),
        ([1, 2, 7], [], {Violation.FETCHED_UNSEEN, Violation.FETCHED_WRONG}),
    ],
)
def test_the_consumers_records_are_checked(
    got: list[int], unchanged: list[int], violations: set[Violation]
) -> None:
    reads, due, findings = Reads(), Reads(), Findings()
    due.offsets[0].extend([1, 2])
    for number in got:
        reads.add(0, number, number, bytes(5) + fetched_datum(number))
    for number in unchanged:
        reads.add(0, number, number, masked_value(number, SCHEMA_ID))

    reads.check(due, findings)

    assert findings.violations.keys() == violations
