"""The target network: which weights the targets are made with."""

from dataclasses import dataclass
from typing import Any

import optax


@dataclass(frozen=True)
class TargetNetwork:
    """With a `rate`, its parameters follow the learned ones: θ′ ← θ′ + rate · (θ − θ′).

    Without one they are the newest parameters, or if it `lags` those that the iteration began
    with. They then need no place in a checkpoint.
    """

    rate: float = 0.0
    lags: bool = False

    def at_rest(self, target: Any) -> Any:
        """What is kept between iterations."""
        return target if self.rate else None

    def at_start(self, kept: Any, params: Any) -> Any:
        return kept if self.rate else params

    def after_update(self, target: Any, params: Any) -> Any:
        if self.rate:
            return optax.incremental_update(params, target, self.rate)
        return target if self.lags else params
