"""Rows as a table, for a terminal or in Markdown."""

from collections.abc import Sequence

from benches.results import Row, Series

_VERDICTS = {True: "met", False: "missed", None: "undecided"}


def number(value: float) -> str:
    """Three digits, or all that come before the point."""
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def target(row: Row) -> str:
    if row.target is None:
        return ""
    return f"{'≤' if row.at_least is None else '≥'} {row.target:g}, {_VERDICTS[row.met]}"


def text(rows: Sequence[Row]) -> str:
    lines = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown(rows: Sequence[Row]) -> str:
    head, *body = (f"| {' | '.join(line)} |" for line in _cells(rows))
    rule = "|---" * (head.count("|") - 1) + "|"
    return "\n".join([head, rule, *body]).replace(", missed |", ", **missed** |")


def headlines(rows: Sequence[Row]) -> str:
    lines = (
        f"| {row.headline} | {row.theirs.name} | {number(row.gain(row.ratio))} |"
        for row in rows
        if row.headline and row.theirs and row.ratio
    )
    return "\n".join(["| Work | Against | Times better |", "|---|---|---|", *lines])


def verdict(rows: Sequence[Row]) -> str:
    verdicts = [row.met for row in rows if row.target is not None]
    return f"{verdicts.count(True)} of {len(verdicts)} targets are met."


def _cells(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """A head and a line for each row, less the columns that no row fills."""
    head = ("Work", "Unit", "weir", "Against", "Its figure", "Ratio", "Target")
    body = [
        (
            row.work,
            row.unit,
            _figure(row.ours),
            row.theirs.name if row.theirs else "",
            _figure(row.theirs) if row.theirs else "",
            "" if row.ratio is None else number(row.ratio),
            target(row),
        )
        for row in rows
    ]
    columns = (column for column in zip(head, *body, strict=True) if any(column[1:]))
    return list(zip(*columns, strict=True))


def _figure(series: Series) -> str:
    low, high = number(min(series.samples)), number(max(series.samples))
    return low if low == high else f"{number(series.median)} ({low} to {high})"
