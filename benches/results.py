"""What a suite measured, as samples, and the medians, ratios and verdicts that follow from them."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from harness.paths import CACHE

LATEST = CACHE / "bench"


@dataclass(frozen=True)
class Series:
    """One side's figure in each round."""

    name: str
    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Row:
    """The ratio is ours to theirs, or with `inverse` theirs to ours.

    A target bounds the ratio, or our median where there is no baseline. A row with a `headline`
    appears under that label in the chart. The docs show it in `table`, or else in its suite's.
    """

    work: str
    unit: str
    ours: Series
    theirs: Series | None = None
    inverse: bool = False
    at_least: float | None = None
    at_most: float | None = None
    headline: str | None = None
    table: str | None = None

    @property
    def ratio(self) -> float | None:
        """None also if noise left a difference of two times at or below zero."""
        if self.theirs is None or min(self.ours.median, self.theirs.median) <= 0:
            return None
        ratio = self.ours.median / self.theirs.median
        return 1 / ratio if self.inverse else ratio

    @property
    def target(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    @property
    def met(self) -> bool | None:
        """None if there is no target, or no figure to hold against it."""
        figure = self.ours.median if self.theirs is None else self.ratio
        if figure is None or self.target is None:
            return None
        return figure <= self.target if self.at_least is None else figure >= self.target

    def gain(self, ratio: float) -> float:
        """A ratio of costs is turned over, so that more is better in every row."""
        return ratio if self.at_most is None else 1 / ratio

    @classmethod
    def parse(cls, saved: dict[str, Any]) -> Self:
        sides: dict[str, Any] = {
            side: Series(**saved[side]) for side in ("ours", "theirs") if saved[side]
        }
        return cls(**saved | sides)


@dataclass(frozen=True)
class Result:
    suite: str
    machine: str
    scale: float
    rounds: int
    rows: list[Row]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.suite}.json").write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, file: Path) -> Self:
        saved = json.loads(file.read_text())
        return cls(**saved | {"rows": [Row.parse(row) for row in saved["rows"]]})
