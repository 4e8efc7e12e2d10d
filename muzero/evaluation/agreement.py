"""Do the figures of a rerun agree with the stored ones, where equality cannot be asked for?"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from muzero.evaluation.statistics import LEVEL, t_quantile

_FEWEST_SEEDS = 3
# A check that would let a shift of more standard deviations pass tells nothing.
_WIDEST = 4.0


class Samples(NamedTuple):
    """One figure, by seed."""

    old: Sequence[float]
    new: Sequence[float]
    may_stall: bool = False  # a training run can land far from all the others
    scale: float = math.inf  # a range wider than this, to either side, tells nothing


class Agreement(NamedTuple):
    agrees: bool | None  # None: outside the range, but the seeds are too few to rule out chance
    allowed: tuple[float, float] | None  # for the new mean
    conclusive: bool


def _ranks_differ(old: np.ndarray, new: np.ndarray) -> bool:
    side = "greater" if new.mean() > old.mean() else "less"
    return bool(
        stats.mannwhitneyu(new, old, alternative=side, method="exact").pvalue <= LEVEL + 1e-9
    )


def _judge(samples: Samples, level: float) -> Agreement:
    old, new = np.asarray(samples.old, float), np.asarray(samples.new, float)
    m, n = len(old), len(new)
    if m < 2:
        return Agreement(None, None, False)
    deviations = t_quantile(m + n - 2, level) * math.sqrt(1 / m + 1 / n)
    margin = deviations * math.sqrt((m * old.var() + n * new.var()) / (m + n - 2))
    allowed = float(old.mean() - margin), float(old.mean() + margin)
    if abs(new.mean() - old.mean()) <= margin + 1e-9 * abs(old.mean()):
        is_sharp = min(m, n) >= _FEWEST_SEEDS and deviations <= _WIDEST and margin <= samples.scale
        return Agreement(True, allowed, is_sharp)
    # Five seeds at a ceiling do not rule out a stall in one run of five, whatever their spread.
    is_normal = not samples.may_stall and len(set(old)) == m
    if is_normal or _ranks_differ(old, new):
        return Agreement(False, allowed, True)
    return Agreement(None, allowed, False)


def agreements(figures: Sequence[Samples]) -> list[Agreement]:
    """Two-sample t-tests, which share a 5% chance of any false alarm.

    Where seeds may be far from normal, a rank test must bear the alarm out.
    """
    return [_judge(samples, LEVEL / len(figures)) for samples in figures]
