"""Lays out a line chart, which the template draws as SVG."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

WIDTH, HEIGHT = 300, 130
_MOST_POINTS = 150


def chart(
    title: str, points: Sequence[tuple[int, float | None]], show: Callable[[float], str]
) -> dict[str, Any] | None:
    """None for fewer than two points. A long series is averaged in stretches."""
    values = np.array([point for point in points if point[1] is not None], float)
    if len(values) < 2:
        return None
    parts = np.array_split(values, min(len(values), _MOST_POINTS))
    steps, scores = np.array([part.mean(axis=0) for part in parts]).T
    low, high, last = scores.min(), scores.max(), values[-1, 0]
    heights = HEIGHT * (high - scores) / (high - low) if high > low else 0 * scores + HEIGHT / 2
    return {
        "title": title,
        "points": list(
            zip((WIDTH * steps / last).round(1).tolist(), heights.round(1).tolist(), strict=True)
        ),
        "low": show(low),
        "high": show(high),
        "last": f"{last:,.0f}",
    }
