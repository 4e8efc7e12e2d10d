"""Returns of the training episodes, for the first player, in NumPy arrays on the host."""

from typing import NamedTuple

import numpy as np

from muzero.training.replay import Record

RECENT_EPISODES = 20


class Tally(NamedTuple):
    running: np.ndarray  # [envs]
    side: np.ndarray  # [envs] +1 where the first player is to move
    recent: np.ndarray  # [RECENT_EPISODES] a ring
    episodes: np.ndarray  # []

    @classmethod
    def empty(cls, envs: int) -> "Tally":
        return cls(np.zeros(envs), np.ones(envs), np.zeros(RECENT_EPISODES), np.array(0))

    def restarted(self) -> "Tally":
        """With the episodes under way dropped."""
        return self._replace(running=np.zeros_like(self.running), side=np.ones_like(self.side))

    def after(self, records: Record) -> "Tally":
        running, side, recent, episodes = (np.array(x) for x in self)
        for reward, discount, truncated in zip(
            records.reward, records.discount, records.truncated, strict=True
        ):
            running += side * reward
            side *= discount
            for lane in np.flatnonzero(truncated | (discount == 0)):
                recent[episodes % RECENT_EPISODES] = running[lane]
                running[lane], side[lane] = 0, 1
                episodes += 1
        return Tally(running, side, recent, episodes)

    def report(self) -> dict[str, float]:
        mean = {"return": float(self.recent[: self.episodes].mean())} if self.episodes else {}
        return {"episodes": int(self.episodes), **mean}
