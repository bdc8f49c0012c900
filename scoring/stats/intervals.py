"""Confidence intervals for a fixed number of trials. docs/statistics.md states each method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..checks import ROUNDING

ALPHA = 0.05
Interval = tuple[float, float]


def quantile(p: float, df: float = math.inf) -> float:
    """Of Student's t, or of the normal distribution."""
    from scipy import special  # slow to import, and most commands need none of it

    return float(special.ndtri(p) if math.isinf(df) else special.stdtrit(df, p))


@dataclass(frozen=True)
class Estimate:
    centre: float
    se: float
    df: float

    def interval(self, alpha: float = ALPHA) -> Interval:
        half = quantile(1 - alpha / 2, self.df) * self.se
        return self.centre - half, self.centre + half


def wilson(rate: float, n: float) -> Interval:
    z = quantile(1 - ALPHA / 2)
    centre, half = rate + z * z / (2 * n), z * math.sqrt(max(0, rate * (1 - rate)) / n + (z / (2 * n)) ** 2)
    low, high = ((centre + sign * half) / (1 + z * z / n) for sign in (-1, 1))
    return (0 if rate < ROUNDING else low), (1 if rate > 1 - ROUNDING else high)


def mean_interval(cells: Sequence[np.ndarray], weights: np.ndarray, pass_fail: bool) -> Interval | None:
    """For a weighted mean of cells' means. None for a single trial, and for scores that never vary."""
    n = np.array([len(cell) for cell in cells])
    if n.sum() < 2:
        return None
    mean, share = float(weights @ [cell.mean() for cell in cells]), float((weights**2 / n).sum())
    if pass_fail:
        return wilson(mean, 1 / share)
    if n.min() > 1:
        return _welch(cells, weights).interval() if varies(cells) else None
    every = np.concatenate(cells)  # a lone trial has no spread, so that between cells stands in for it
    if not varies([every]):
        return None
    return Estimate(mean, math.sqrt(every.var(ddof=1) * share), len(every) - 1).interval()


def difference(
    arm: Sequence[np.ndarray], baseline: Sequence[np.ndarray], pass_fail: bool, generalize: bool = False, top: float = 1
) -> Estimate:
    """The mean over tasks of one arm's lead. Both hold the values of each task, in the same order.

    The scale runs from 0 to `top`, or as far as the values do.
    """
    cells, tasks = [*arm, *baseline], len(arm)
    every = np.concatenate(cells)
    low, high = min(0, every.min()), max(top, every.max()) or 1
    sizes = sorted(map(len, cells))
    if tasks > 1 and (generalize or sizes[tasks - 1 if pass_fail else 0] == 1):
        leads = np.array([ours.mean() - theirs.mean() for ours, theirs in zip(arm, baseline, strict=True)])
        if pass_fail or tasks < 3 or not varies([leads]):
            leads = np.append(leads, [low - high, high - low])
        return _welch([leads], np.ones(1))
    weights = np.repeat([1 / tasks, -1 / tasks], tasks)
    if not pass_fail and min(map(len, cells)) * tasks > 2 and varies(cells):
        return _welch(cells, weights)
    return _padded(cells, weights, np.array([low, high]), 1 / tasks)


def varies(cells: Sequence[np.ndarray]) -> bool:
    return any(np.ptp(cell) > ROUNDING * max(1, abs(cell[0])) for cell in cells)


def _welch(cells: Sequence[np.ndarray], weights: np.ndarray) -> Estimate:
    n = np.array([len(cell) for cell in cells])
    parts = weights**2 * [cell.var(ddof=1) for cell in cells] / n
    df = parts.sum() ** 2 / (parts**2 / (n - 1)).sum()
    return Estimate(float(weights @ [cell.mean() for cell in cells]), math.sqrt(parts.sum()), float(df))


def _padded(cells: Sequence[np.ndarray], weights: np.ndarray, ends: np.ndarray, pad: float) -> Estimate:
    """Each cell gets `pad` of a trial at either end of the scale, so that a few equal results prove little."""
    n = np.array([len(cell) for cell in cells]) + 2 * pad
    means = (np.array([cell.sum() for cell in cells]) + pad * ends.sum()) / n
    squares = np.array([cell @ cell for cell in cells]) + pad * (ends @ ends) - n * means**2
    return Estimate(float(weights @ means), math.sqrt((weights**2 * squares / (n - 1) / n).sum()), float((n - 1).sum()))
