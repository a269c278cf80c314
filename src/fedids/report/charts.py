"""Line charts as geometry. The template draws them, in a square from 0 to 100 with y upward."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """The first and the last tick are the axis's ends."""

    title: str
    ticks: dict[float, str]
    transform: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray

    @classmethod
    def linear(cls, title: str, low: float, high: float, form: str = "{:g}", finest: float = 1e-3) -> Self:
        """Round ticks, at least `finest` apart, around the range."""
        rough = max((high - low) / (_MOST_TICKS - 1), finest)
        step = next(step for digit in (1, 2, 5, 10) if (step := digit * 10 ** math.floor(math.log10(rough))) >= rough)
        first = math.floor(low / step)
        values = [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]
        return cls(title, {value: form.format(value) for value in values})

    @classmethod
    def log(cls, title: str, low: float, high: float, label: Callable[[float], str] = "{:g}".format) -> Self:
        """Powers of ten around a range above 0."""
        top = math.ceil(math.log10(high))
        decades = max(top - math.floor(math.log10(low)), 1)
        stride = math.ceil(decades / (_MOST_TICKS - 1))
        values = [10.0**power for power in reversed(range(top, top - decades - stride, -stride))]
        return cls(title, {value: label(value) for value in values}, np.log10)

    @classmethod
    def nines(cls, title: str, low: float, high: float) -> Self:
        """Shares, with as much room from 99% to 99.9% as from 90% to 99%."""
        marks = [0, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999]
        first = max(position for position, mark in enumerate(marks[:-1]) if mark <= low)
        last = min(position for position, mark in enumerate(marks) if mark >= min(high, marks[-1]) and position > first)
        ticks = marks[first : last + 1]
        if ticks[-1] > 0.99:
            ticks = [ticks[0], *(mark for mark in ticks[1:] if mark >= 0.99 or (mark == 0.9 and ticks[0] < 0.8))]
        labels = {mark: share(mark) for mark in ticks} | {ticks[-1]: f"{share(ticks[-1])}+"}
        return cls(title, labels, lambda values: -np.log10(1 - values))

    def place(self, values: ArrayLike) -> NDArray[Any]:
        """Positions from 0 to 100; what lies beyond an end is put at that end."""
        ends = np.array([min(self.ticks), max(self.ticks)], float)
        low, high = self.transform(ends)
        return np.asarray(100 * (self.transform(np.clip(values, *ends)) - low) / (high - low)).round(1)


@dataclass(frozen=True)
class Series:
    """A line, and optionally one point to mark in its colour."""

    name: str
    x: ArrayLike
    y: ArrayLike
    mark: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """Some lines on one pair of axes."""

    x: Axis
    y: Axis
    series: Sequence[Series]

    def path(self, series: Series) -> list[tuple[float, float]]:
        """The line's corners, each once."""
        return list(dict.fromkeys(zip(self.x.place(series.x).tolist(), self.y.place(series.y).tolist(), strict=True)))


def share(value: float) -> str:
    """A percentage with no more digits than it needs."""
    return f"{100 * value:.6g}%"
