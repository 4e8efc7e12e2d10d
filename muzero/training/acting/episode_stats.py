"""Returns of the training episodes, for the first player, in NumPy arrays on the host."""

from typing import Any, NamedTuple

import numpy as np

RECENT_EPISODES = 20
Ended = list[tuple[float, float]]  # the return and length of each episode


class EpisodeStats(NamedTuple):
    running: np.ndarray  # [envs]
    side: np.ndarray  # [envs] 1 where the first player is to move; by seat, 1 + the mover's place
    moves: np.ndarray  # [envs] so far; NaN where unknown
    recent: np.ndarray  # [RECENT_EPISODES] a ring of returns
    lengths: np.ndarray  # [RECENT_EPISODES] of the same episodes
    episodes: np.ndarray  # []
    rewarded: np.ndarray  # [] steps with a reward other than 0; NaN where unknown

    @classmethod
    def empty(cls, envs: int) -> "EpisodeStats":
        rings = np.zeros(RECENT_EPISODES), np.full(RECENT_EPISODES, np.nan)
        return cls(
            np.zeros(envs), np.ones(envs), np.zeros(envs), *rings, np.array(0), np.array(0.0)
        )

    def restarted(self) -> "EpisodeStats":
        """With the episodes under way dropped."""
        fresh = self.empty(len(self.running))
        return self._replace(running=fresh.running, side=fresh.side, moves=fresh.moves)

    def after(self, records: Any, ended: Ended | None = None) -> "EpisodeStats":
        """`records` has each step's `reward`, `discount` and `truncated`, as [T, B].

        Where those are pieces of episodes, the collector says which `ended`.
        """
        found: Ended = []
        running, side, moves, recent, lengths, episodes, rewarded = (np.array(x) for x in self)
        steps = zip(records.reward, records.discount, records.truncated, strict=True)
        for step, (reward, discount, truncated) in enumerate(steps):
            if reward.ndim == 1:
                running += side * reward
                side *= discount
            else:
                running += reward[np.arange(len(side)), (1 - side.astype(int)) % reward.shape[1]]
                side += records.passes[step]
            moves += 1
            over = truncated | (discount == 0)
            found += zip(running[over].tolist(), moves[over].tolist(), strict=True)
            running[over], side[over], moves[over] = 0, 1, 0
        found = found if ended is None else ended
        episodes += max(len(found) - RECENT_EPISODES, 0)
        for episode in found[-RECENT_EPISODES:]:
            recent[episodes % RECENT_EPISODES], lengths[episodes % RECENT_EPISODES] = episode
            episodes += 1
        rewarded += np.atleast_3d(records.reward).any(2).sum()
        return EpisodeStats(running, side, moves, recent, lengths, episodes, rewarded)

    def report(self) -> dict[str, float]:
        report: dict[str, float] = {"episodes": int(self.episodes)}
        if np.isfinite(self.rewarded):
            report["rewarded_steps"] = int(self.rewarded)
        if self.episodes:
            report["return"] = float(self.recent[: self.episodes].mean())
        if np.isfinite(self.lengths).any():
            report["episode_length"] = float(np.nanmean(self.lengths))
        return report
