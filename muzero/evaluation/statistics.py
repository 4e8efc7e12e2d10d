"""Means with intervals, and Elo ratings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
FEWEST_TO_JUDGE = 6  # with fewer pairs, no sign-flip test can pass at 5%
ELO_PER_LOGIT = 400 / np.log(10)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate(values: Sequence[float] | np.ndarray, statistic: str = "mean") -> Estimate:
    """The mean or interquartile mean, with its 95% percentile bootstrap interval."""

    # Importing scipy takes half a second, which a training run's curves need not pay.
    from scipy import stats

    def centre(sample: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(sample, 0.25 if statistic == "iqm" else 0, axis=axis)

    sample = np.asarray(values, float)
    value = float(centre(sample))
    if np.ptp(sample) == 0:
        return Estimate(value, value, value)
    found = stats.bootstrap(
        (sample,), centre, n_resamples=RESAMPLES, batch=100, method="percentile", rng=0
    )
    return Estimate(value, *map(float, found.confidence_interval))


def paired_lead(mine: Sequence[float], theirs: Sequence[float]) -> int:
    """+1 or −1 if one is clearly ahead on the starts that both played, else 0.

    By a sign-flip test at 5%. With few differences, a bootstrap interval would claim too much.
    """
    gaps = np.array([a - b for a, b in zip(mine, theirs, strict=False) if a != b])
    flipped = np.random.default_rng(0).choice([-1, 1], (RESAMPLES, len(gaps))) @ gaps
    as_large = np.abs(flipped) >= abs(gaps.sum()) * (1 - 1e-9)
    return int(np.sign(gaps.sum())) if as_large.mean() < 0.05 else 0


def elo(points: np.ndarray) -> np.ndarray:
    """[P] Bradley-Terry ratings with mean 0, from the points [P, P] that each took off each.

    Every player is also given one draw, shared among its opponents, to keep a clean sweep finite.
    """
    from scipy import optimize, special

    met = (points + points.T) > 0
    points = points + 0.5 * met / max(met.sum(1).max(), 1)

    def surprise(rating: np.ndarray) -> tuple[float, np.ndarray]:
        lead = rating[:, None] - rating
        upset = points * special.expit(-lead)
        return -(points * special.log_expit(lead)).sum(), upset.sum(0) - upset.sum(1)

    rating = optimize.minimize(surprise, np.zeros(len(points)), jac=True, method="BFGS").x
    return ELO_PER_LOGIT * (rating - rating.mean())


def elo_with_intervals(points: np.ndarray) -> list[Estimate]:
    """From points [openings, P, P].

    Whole openings are resampled, as their games are not independent.
    """
    draws = np.random.default_rng(0).integers(len(points), size=(200, len(points)))
    low, high = np.percentile([elo(points[draw].sum(0)) for draw in draws], [2.5, 97.5], axis=0)
    return [Estimate(*map(float, row)) for row in zip(elo(points.sum(0)), low, high, strict=True)]
