"""Copies the latest results into docs/performance/, and writes the tables and the chart from there.

A page marks each place for figures with `<!-- bench: NAME... -->` and `<!-- /bench -->`. A name is
that of a suite, or one of `machine`, `verdict` and `headlines`.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

from benches import chart, tables
from benches.results import LATEST, Result, Row
from harness.paths import ROOT

PAGE, README = Path("docs/performance.md"), Path("README.md")
FOLDER = Path("docs/performance")
CHART = FOLDER / "chart.svg"
NOTHING = "Not measured."

_PLACE = re.compile(r"(<!-- bench: ([\w -]+) -->\n).*?(<!-- /bench -->)", re.DOTALL)


def load(folder: Path) -> dict[str, Result]:
    return {file.stem: Result.load(file) for file in sorted(folder.glob("*.json"))}


def render(root: Path, results: dict[str, Result]) -> dict[Path, str]:
    """The new text of each file that shows figures."""
    by_table: dict[str, list[Row]] = defaultdict(list)
    for result in results.values():
        for row in result.rows:
            by_table[row.table or result.suite].append(row)

    def rows_of(names: str) -> list[Row]:
        return [row for name in names.split() for row in by_table[name]]

    pages = {page: (root / page).read_text() for page in (PAGE, README)}
    rows = [row for place in _PLACE.finditer(pages[PAGE]) for row in rows_of(place[2])]
    setups = {f"{result.machine}. Rounds: {result.rounds}." for result in results.values()}
    summaries = {
        "machine": " ".join(sorted(setups)),
        "verdict": tables.verdict(rows),
        "headlines": tables.headlines(rows),
    }

    def fill(place: re.Match[str]) -> str:
        found = rows_of(place[2])
        text = tables.markdown(found) if found else summaries.get(place[2], NOTHING)
        # Without the blank lines, Markdown would take a comment for part of a table.
        return f"{place[1]}\n{text}\n\n{place[3]}"

    return {page: _PLACE.sub(fill, text) for page, text in pages.items()} | {CHART: chart.svg(rows)}


def publish(root: Path, latest: Path) -> None:
    new = load(latest)
    if small := [name for name, result in new.items() if result.scale < 1]:
        sys.exit(f"These suites last ran at less than full size. Run them again: {' '.join(small)}")
    results = dict(sorted((load(root / FOLDER) | new).items()))
    if len({result.machine for result in results.values()}) > 1:
        sys.exit("The docs would mix the figures of two machines. Run every suite on this one.")
    for result in new.values():
        result.save(root / FOLDER)
    for file, text in render(root, results).items():
        (root / file).write_text(text)
    print(f"{PAGE} has new figures for: {', '.join(new) or 'nothing'}")


if __name__ == "__main__":
    publish(ROOT, Path(sys.argv[1]) if sys.argv[1:] else LATEST)
