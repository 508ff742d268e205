"""The three kinds of chart that charts.html draws. Positions are percentages, so a chart fits any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from recsys.arrays import Floats

Tone = Literal["main", "plain", "reference"]  # CSS classes: the subject, the rest, and what it is compared with
Formatter = Callable[[float], str]

TICKS = 4


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def over(cls, values: Sequence[float], label: Formatter | None = None) -> Self:
        """An axis that holds the values, with round ends and steps of 1, 2 or 5 times a power of ten."""
        low, high = min(values), max(values)
        rough = max(high - low, 0.01 * abs(high)) / TICKS or 1
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        decimals = max(0, -math.floor(math.log10(step) + 1e-9))
        label = label or (lambda value: f"{value:,.{decimals}f}")
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        return cls(first * step, last * step, {n * step: label(n * step) for n in range(first, last + 1)})

    def across(self, value: float) -> str:
        return f"{100 * self._share(value):.2f}%"

    def down(self, value: float) -> str:
        return f"{100 - 100 * self._share(value):.2f}%"

    def _share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class Mark(NamedTuple):
    value: float
    tone: Tone = "plain"
    whisker: tuple[float, float] | None = None


class Row(NamedTuple):
    label: str
    marks: Sequence[Mark]
    figures: Sequence[str]
    note: str = ""


@dataclass(frozen=True)
class Rows:
    """A table with a dot plot, or bars, in one column."""

    title: str
    caption: str
    columns: Sequence[str]  # the heading of each of a row's figures
    rows: Sequence[Row]
    rule: float | None = None  # where a vertical line stands
    bars: bool = False
    label: Formatter | None = None
    legend: dict[Tone, str] = field(default_factory=dict)

    @cached_property
    def axis(self) -> Axis:
        values = [value for row in self.rows for mark in row.marks for value in (mark.value, *(mark.whisker or ()))]
        if self.bars:
            values.append(0)
        if self.rule is not None:
            values.append(self.rule)
        return Axis.over(values, self.label)


class Series(NamedTuple):
    points: Sequence[tuple[float, float]]
    tone: Tone
    line: bool = True
    dots: bool = False


@dataclass(frozen=True)
class Plot:
    """Lines or dots on two axes."""

    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    legend: dict[Tone, str]


@dataclass(frozen=True)
class Grid:
    """The lower triangle of a correlation matrix."""

    title: str
    caption: str
    names: Sequence[str]
    values: Floats

    def shade(self, value: float) -> float:
        """The share of pairs that correlate less. A fixed scale would show nothing, as all of them correlate highly."""
        return float((self.values[np.tril_indices(len(self.names), -1)] < value).mean().round(2))


Chart = Rows | Plot | Grid
