"""Intervals and tests that hold with as few as three seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEVEL = 0.05
RESAMPLES = 2000
FEWEST_TO_JUDGE = 6  # with fewer pairs, no sign-flip test can pass at 5%

Sample = Sequence[float] | np.ndarray


class Estimate(NamedTuple):
    """A figure and its 95% interval. One observation gives no interval, and both ends are NaN."""

    value: float
    low: float
    high: float

    @property
    def ends(self) -> list[float]:
        """[low, high], or the value twice where there is no interval."""
        return [self.value] * 2 if math.isnan(self.low) else [self.low, self.high]

    def as_list(self) -> list[float | None]:
        return [None if math.isnan(x) else x for x in self]


def t_quantile(degrees: float, level: float = LEVEL) -> float:
    """|T| exceeds this with chance `level`."""
    # Importing scipy takes half a second, which a training run's curves need not pay.
    from scipy import special

    return float(special.stdtrit(degrees, 1 - level / 2))


def around(value: float, error: float, degrees: float) -> Estimate:
    """Student's interval for a standard error."""
    if degrees < 1:
        return Estimate(float(value), math.nan, math.nan)
    margin = t_quantile(degrees) * error
    return Estimate(float(value), float(value - margin), float(value + margin))


def _middle(ordered: np.ndarray, share: float = 0.25) -> np.ndarray:
    """[..., n] sorted -> less that share at either end."""
    cut = int(share * ordered.shape[-1])
    return ordered[..., cut : ordered.shape[-1] - cut]


def estimate(values: Sample, statistic: str = "mean") -> Estimate:
    """The mean with Student's interval, or the interquartile mean with Yuen's.

    Yuen's standard error is √(S / (h · (h − 1))), for h values kept and the sum of squares S of the
    sample whose ends are clipped to theirs. With none cut off, that is Student's.
    """
    sample = np.sort(np.asarray(values, float))
    kept = _middle(sample, 0.25 if statistic == "iqm" else 0)
    if sample[0] == sample[-1]:
        return around(sample[0], 0, len(kept) - 1)
    squares = len(sample) * sample.clip(kept[0], kept[-1]).var()
    return around(kept.mean(), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1)


def paired_p(gaps: Sample) -> float:
    """The two-sided p-value of paired differences, by Student's t. NaN for a single one.

    Equal differences show no spread, which is no proof that there is none. They get a sign test.
    """
    from scipy import stats

    gaps = np.asarray(gaps, float)
    if len(gaps) < 2:
        return math.nan
    if np.ptp(gaps) <= 1e-12 * abs(gaps[0]):
        return 2.0 ** (1 - len(gaps)) if gaps[0] else 1.0
    return float(stats.ttest_1samp(gaps, 0).pvalue)


def holm(p_values: Sample) -> np.ndarray:
    """Adjusted, so that among all those below 5% a false claim has at most a 5% chance."""
    p = np.nan_to_num(np.asarray(p_values, float), nan=1.0)
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def across_tasks(scores: Sequence[Sample]) -> Estimate:
    """The interquartile mean of all tasks' seeds together (Agarwal et al., 2021).

    Each task's seeds are resampled on their own. Percentiles of that bootstrap are too narrow with
    few seeds, so it gives a standard error for Student's interval, with Satterthwaite's degrees.
    """
    tasks, random = [np.asarray(task, float) for task in scores], np.random.default_rng(0)
    kept, counts = _middle(np.sort(np.concatenate(tasks))), np.array(list(map(len, tasks)))
    if counts.min() < 2:
        return around(kept.mean(), 0, 0)
    draws = np.concatenate([random.choice(task, (RESAMPLES, len(task))) for task in tasks], 1)
    error = _middle(np.sort(draws)).mean(1).std() * math.sqrt(counts.min() / (counts.min() - 1))
    parts = np.array([task.clip(kept[0], kept[-1]).var(ddof=1) for task in tasks]) * counts
    degrees = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum() if parts.any() else 0
    return around(kept.mean(), error, max(degrees, counts.min() - 1))


def paired_lead(mine: Sequence[float], theirs: Sequence[float]) -> int:
    """+1 or −1 if one is clearly ahead on the episodes that both played, else 0.

    By a sign-flip test at 5%, since the returns of single episodes are far from normal.
    """
    gaps = np.array([a - b for a, b in zip(mine, theirs, strict=False) if a != b])
    flipped = np.random.default_rng(0).choice([-1, 1], (RESAMPLES, len(gaps))) @ gaps
    as_large = np.abs(flipped) >= abs(gaps.sum()) * (1 - 1e-9)
    return int(np.sign(gaps.sum())) if as_large.mean() < LEVEL else 0
