"""What search expects to earn, beside what it then earns, as it is allowed to go deeper."""

from functools import partial

import jax
import numpy as np
from jax import Array

from muzero.core.types import Position
from muzero.diagnosis.model_errors import MOST_STARTS, Play, Row, evenly, real_returns, stacked
from muzero.evaluation.statistics import estimate
from muzero.networks.network import Weights
from muzero.planners.policy import SearchPolicy

DEPTHS = (0, 1, 3, 10)


@partial(jax.jit, static_argnums=0)
def _members(policy: SearchPolicy, weights: Weights, positions: Position) -> Array:
    network = policy.network
    logits = network.predict(weights, network.represent(weights, positions.observation))[1]
    return network.members(weights, logits)


def calibration(policy: SearchPolicy, weights: Weights, play: Play) -> Row:
    """The planner's values against the discounted returns of the episodes that it played."""
    returns, ends = real_returns(policy, weights, play), np.flatnonzero(play.left == 0) + 1
    gaps = play.value - returns

    def by_episode(values: np.ndarray) -> list[float]:
        return [float(x.mean()) for x in np.split(values, ends[:-1])]

    excess = estimate(by_episode(gaps))
    starts = evenly(len(gaps), MOST_STARTS)
    members = np.asarray(
        _members(policy, weights, stacked(policy, weights, [play.before[i] for i in starts]))
    )
    spread, errors = members.std(-1), np.abs(gaps[starts])
    varies = spread.std() > 0 and errors.std() > 0
    return {
        "predicted": float(np.mean(by_episode(play.value))),
        "real": float(np.mean(by_episode(returns))),
        "excess": excess.value,
        "excess_interval": [excess.low, excess.high],
        "spread": float(spread.mean()) if members.shape[1] > 1 else None,
        "spread_correlation": float(np.corrcoef(spread, errors)[0, 1]) if varies else None,
    }
