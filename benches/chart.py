"""The headline rows as an SVG bar chart."""

import math
from collections.abc import Sequence
from html import escape

from benches.results import Row
from benches.tables import number

WIDTH, LEFT, RIGHT, TOP, STEP, BAR = 860, 320, 840, 70, 40, 18
INK, FAINT, GRID, MET, MISSED = "#1f2328", "#59636e", "#d1d9e0", "#0969da", "#bc4c00"
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200)
TITLE = "How many times better weir does than its baseline"


def svg(rows: Sequence[Row]) -> str:
    bars = [
        (row, row.gain(row.ratio), row.gain(row.target or row.ratio))
        for row in rows
        if row.headline and row.ratio
    ]
    values = [1.0, *(value for _, *both in bars for value in both)]
    low, high = min(values) / 1.25, max(values) * 1.1
    bottom = TOP + STEP * len(bars)

    def x(value: float) -> float:
        """On a logarithmic scale, where half as good is as long as twice as good."""
        return round(LEFT + (RIGHT - LEFT) * math.log(value / low, high / low), 1)

    parts = [
        f'<rect width="100%" height="100%" fill="white"/><title>{TITLE}</title>',
        _text(16, 28, TITLE, 'font-size="17" font-weight="600"'),
        _text(16, 48, "A black mark is the target. Orange bars miss it.", f'fill="{FAINT}"'),
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        parts.append(_upright(x(tick), TOP, bottom, FAINT if tick == 1 else GRID, 1))
        parts.append(_text(x(tick), bottom + 18, f"{tick:g}", 'text-anchor="middle"'))
    for place, (row, gain, goal) in enumerate(bars):
        assert row.headline
        assert row.theirs
        top = TOP + STEP * place + (STEP - BAR) // 2
        start, end = sorted((x(1), x(gain)))
        colour = MISSED if row.met is False else MET
        parts += [
            _text(16, top + 6, row.headline, ""),
            _text(16, top + 21, f"against {row.theirs.name}", f'font-size="11" fill="{FAINT}"'),
            f'<path d="M{start} {top}H{end}v{BAR}H{start}z" fill="{colour}"/>',
            _text(LEFT - 16, top + 14, number(gain), 'font-weight="600" text-anchor="end"'),
        ]
        if row.target:
            parts.append(_upright(x(goal), top - 4, top + BAR + 4, INK, 2))
    frame = f'viewBox="0 0 {WIDTH} {bottom + 32}" width="{WIDTH}" role="img"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:g}" y="{y}" {attributes}>{escape(text)}</text>'


def _upright(x: float, top: float, bottom: float, colour: str, width: int) -> str:
    return f'<path d="M{x} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'
