"""Elo ratings from a round robin."""

import numpy as np

from muzero.evaluation.statistics import Estimate, around

ELO_PER_LOGIT = 400 / np.log(10)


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
    degrees = len(points) - 1
    errors = np.std([elo(points[draw].sum(0)) for draw in draws], 0)
    errors *= np.sqrt(len(points) / max(degrees, 1))
    return [around(*pair, degrees) for pair in zip(elo(points.sum(0)), errors, strict=True)]
