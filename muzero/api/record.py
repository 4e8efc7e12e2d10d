"""A planner's episodes as a Minari dataset."""

import copy
from contextlib import ExitStack, closing
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from muzero.api.commands import Games
from muzero.core.errors import UserError
from muzero.core.files import contents, locked
from muzero.core.progress import progress_bar
from muzero.core.settings import Share
from muzero.core.trust import takes_trust
from muzero.core.turns import next_seat
from muzero.core.types import Episode, Position, Task
from muzero.envs import datasets
from muzero.envs.dataset_writer import DatasetWriter
from muzero.envs.host.contract import HostEpisode, HostTask
from muzero.envs.names import EnvSpec
from muzero.envs.simulators import require_zero_sum
from muzero.evaluation.episodes import Player, Turn, derived_seed, play_episode
from muzero.planners.base import Decision, Planner, RandomPlanner
from muzero.runs.planner_names import PlannerSpec, choose_task, make_planner, opponent_for
from muzero.runs.signals import deferred_signals


class _Recording(Games):
    random_moves: Share = 0.0


class _Noisy(RandomPlanner):
    """Makes a share of its moves at random, and leaves the rest to `planner`."""

    def __init__(self, planner: Planner, share: float) -> None:
        super().__init__(planner.task)
        self.planner, self.share = planner, share

    def reset(self, seed: int = 0) -> None:
        super().reset(seed)
        self.planner.reset(seed)

    def plan(self, position: Position) -> Decision:
        is_random = np.random.default_rng(self.next_key()).random() < self.share
        return super().plan(position) if is_random else self.planner.plan(position)


def _spaces(task: Task) -> tuple[Any, Any]:
    if isinstance(task, HostTask):
        return task.observations.readable, task.action_space
    assert task.simulator is not None
    seen: Any = spaces.Box(-np.inf, np.inf, task.observation_shape, np.float32)
    if task.image:
        seen = spaces.Box(0, task.image.brightest, task.observation_shape, np.uint8)
    return seen, spaces.Discrete(
        task.num_actions
    ) if task.num_actions else task.simulator.action_space


def _stacked(space: Any, steps: list[Any]) -> Any:
    """As Minari stores them: an array for each part of the space."""
    if isinstance(space, spaces.Dict):
        return {key: _stacked(part, [x[key] for x in steps]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked(part, [x[i] for x in steps]) for i, part in enumerate(space))
    return steps if isinstance(space, spaces.Text) else np.array(steps, space.dtype)


def _played(episode: Episode, seats: list[Player], seed: int) -> dict[str, Any]:
    seen, turns = [], list[Turn]()

    def keep(episode: Episode) -> None:
        seen.append(
            copy.deepcopy(episode.raw)
            if isinstance(episode, HostEpisode)
            else episode.position.observation
        )

    play_episode(episode, seats, seed, watch=keep, turns=turns)
    return {"seed": seed, **fields_of(seats[0].planner.task, seen, turns)}


def fields_of(task: Task, seen: list[Any], turns: list[Turn]) -> dict[str, Any]:
    """An episode as Minari's EpisodeBuffer takes it. `seen` has one more item than `turns`."""
    if isinstance(task, HostTask) and task.observations.loss:
        raise UserError(task.observations.loss)
    before, actions, outcomes = zip(*turns, strict=True)
    infos, discounts = {}, [x.discount for x in outcomes]
    if task.actions.mask_size:
        infos[datasets.MASK] = np.array([x.legal for x in (*before, outcomes[-1].position)], bool)
    if task.num_players == 2:
        infos[datasets.PLAYER] = np.array([*accumulate(discounts, next_seat, initial=0)])
    observation_space, action_space = _spaces(task)
    return {
        "observations": _stacked(observation_space, seen),
        "actions": _stacked(action_space, list(map(task.decode, actions))),
        "rewards": np.array([x.reward for x in outcomes]),
        "terminations": np.equal(discounts, 0),
        "truncations": np.array([x.truncated for x in outcomes]),
        "infos": infos,
    }


def writer_for(task: Task, out: Path, player: str) -> closing[DatasetWriter]:
    metadata = {
        "dataset_id": out.resolve().name,
        "algorithm_name": player,
        "description": f"Played on {task.name}",
        datasets.PLAYERS: task.num_players,
    }
    return closing(DatasetWriter(out, _spaces(task), metadata))


@takes_trust
def record(
    planner: PlannerSpec,
    env: EnvSpec | None = None,
    *,
    out: str | Path,
    episodes: int = 100,
    seed: int = 0,
    opponent: PlannerSpec | None = None,
    random_moves: float = 0.0,
    trust: bool = False,
) -> dict[str, Any]:
    """Write episodes to the new folder `out`. In a game a planner plays itself by default.

    `random_moves` is the share of moves made at random.
    """
    plan = _Recording.parse({"episodes": episodes, "seed": seed, "random_moves": random_moves})
    task, out = choose_task(env, planner), Path(out).expanduser()
    require_zero_sum(task, "a dataset")
    seats = [Player(str(planner), make_planner(planner, task))]
    seats += filter(
        None, [opponent_for(task, opponent or (planner if task.num_players == 2 else None))]
    )
    seats = [Player(x.name, _Noisy(x.planner, plan.random_moves)) for x in seats]
    with ExitStack() as stack:
        _require_empty(out)
        stack.enter_context(locked(out))
        _require_empty(out)
        writer = stack.enter_context(writer_for(task, out, str(planner)))
        episode = stack.enter_context(closing(task.open()))
        bar = stack.enter_context(progress_bar("record", plan.episodes))
        signals = stack.enter_context(deferred_signals())
        for number in range(plan.episodes):
            order = seats[::-1] if number % 2 else seats
            try:
                writer.add(_played(episode, order, derived_seed(plan.seed, number)))
            except UserError as error:
                kept = f". {out} holds the {number:,} finished episodes" * bool(number)
                raise UserError(f"{error}{kept}") from error
            bar(number + 1)
            if signals:
                raise KeyboardInterrupt(
                    f"stopped. {out} holds the {number + 1:,} finished episodes"
                )
    returns = seats[0].returns
    return {
        "out": str(out),
        "env": task.name,
        "episodes": plan.episodes,
        "steps": writer.steps,
        "mean_return": float(np.mean(returns)),
        "returns": returns,
    }


def _require_empty(out: Path) -> None:
    if contents(out):
        raise UserError(f"{out} is not empty, and record never overwrites. Choose another folder")
