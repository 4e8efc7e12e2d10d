"""From observations as an environment gives them to the positions that an agent plans in."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from muzero.core.env import Env, offers
from muzero.core.errors import UserError
from muzero.core.types import Position, Task
from muzero.envs.history import History
from muzero.envs.host.contract import HostTask
from muzero.envs.host.copied import CopiedEnv

_state_from = jax.jit(lambda env, observation: env.state_from(observation), static_argnums=0)
_observe_after = jax.jit(
    lambda env, state, action: env.observe(env.step(state, action, jax.random.key(0)).state),
    static_argnums=0,
)


class Observer:
    """Checks observations, and keeps the history of each episode in a batch."""

    def __init__(self, task: Task, history: History, env: Env | None) -> None:
        self.task, self.history, self.env = task, history, env
        self.last: list[tuple[Position, Any] | None] = []  # and the action taken there

    def forget(self, ended: Any = None) -> None:
        """All episodes, or those where `ended` [B] is true."""
        if ended is None or not self.last:
            self.last = []
        elif np.shape(ended) != (len(self.last),):
            raise UserError(f"ended must have one entry for each of {len(self.last)} episodes")
        else:
            self.last = [None if over else x for x, over in zip(self.last, ended, strict=True)]

    def encoded(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        """Each observation as networks take it, and whether they came as a batch."""
        task = self.task
        try:
            several = task.unbatch(observation)
            encoded = list(map(task.encode, [observation] if several is None else several))
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise UserError(f"this is not an observation of {task.name}: {error}") from None
        if not encoded:
            raise UserError("the batch holds no observation")
        if odd := [x.shape for x in encoded if x.shape != task.observation_shape]:
            raise UserError(
                f"expected observations of shape {task.observation_shape}, got {odd[0]}"
            )
        return encoded, several is not None

    def traced(self, observation: Any) -> tuple[bool, Any]:
        """Whether a traced observation is a batch, and the array for the network."""
        shape, given = self.history.shape(self.task.observation_shape), jnp.shape(observation)
        for is_batch in (False, True):
            if len(given) >= is_batch and math.prod(given[is_batch:]) == math.prod(shape):
                # [1, n] is a batch of one.
                is_batch |= given == (1, *shape)
                return is_batch, jnp.float32(observation).reshape(*given[:is_batch], *shape)
        raise UserError(
            f"under jit or vmap, represent() takes arrays of shape {shape}, not {given}"
        )

    def traced_action(self, action: Any, batch: tuple[int, ...]) -> Any:
        """Its value cannot be checked. Discrete actions are numbered from 0."""
        actions = self.task.actions
        if jnp.size(action) != math.prod((*batch, *actions.shape)):
            raise UserError(f"expected actions of shape {(*batch, *actions.shape)}")
        return jnp.asarray(action, actions.dtype).reshape((*batch, *actions.shape))

    def legal(self, observation: Any, is_batch: bool, mask: Any) -> Sequence[Any]:
        task = self.task
        raw = task.unbatch(observation) or [observation]
        if mask is not None and not task.actions.mask_size:
            raise UserError(f"{task.name} has {task.actions}, which take no action_mask")
        try:
            if mask is None:
                return list(map(task.legal_from, raw))
            masks = mask if is_batch else [mask]
            return [task.actions.mask(own) for own, _ in zip(masks, raw, strict=True)]
        except (ValueError, TypeError) as error:
            raise UserError(
                f"action_mask must have {task.actions.mask_size} entries for each observation, "
                f"and allow an action: {error}"
            ) from None

    def positions(self, encoded: list[np.ndarray], legal: Sequence[Any]) -> list[Position]:
        if self.last and len(self.last) != len(encoded):
            raise UserError(
                f"the agent holds the history of {len(self.last)} episode(s), and got "
                f"{len(encoded)} observation(s). Call reset() first"
            )
        now = [Position(None, *pair) for pair in zip(encoded, legal, strict=True)]
        return [
            last[0].then(last[1], position) if last else position
            for last, position in zip(self.last or [None] * len(now), now, strict=True)
        ]

    def in_env(self, positions: list[Position], envs: Sequence[Any] | None) -> list[Position]:
        """With what only the running environments can tell: their states, and whose turn it is."""
        task = self.task
        needs_turn = isinstance(task, HostTask) and task.shows_turn and not self.history.less_turn
        if not (needs_turn or isinstance(self.env, CopiedEnv)):
            return positions
        if envs is None or len(envs) != len(positions):
            need = "must be told whose turn it is" if needs_turn else "plans on copies"
            raise UserError(
                f"this agent {need}. Pass the environment too: act(observation, env=env)"
            )
        assert isinstance(task, HostTask)
        for position, env in zip(positions, envs, strict=True):
            if needs_turn:
                position.observation[-1] = env.possible_agents.index(env.agent_selection)
        return [
            x._replace(state=task.live(env), mover=task.mover(env))
            for x, env in zip(positions, envs, strict=True)
        ]

    def remember(self, positions: list[Position], actions: Sequence[Any]) -> None:
        self.last = list(map(self._after, positions, actions))

    def _after(self, position: Position, action: Any) -> tuple[Position, Any]:
        if self.task.num_players == 1 or self.task.hidden_information:
            return position, action
        # The opponent's turn is part of the history, and is never shown to the agent.
        if self.env is None or isinstance(self.env, CopiedEnv) or self.task.num_players > 2:
            raise UserError("act() keeps a game's history only with a simulator and one opponent")
        move: np.ndarray = np.asarray(action, self.task.actions.dtype)
        between = _observe_after(self.env, self.state(position), move)
        return position.then(action, Position(None, between, None)), action

    def state(self, position: Position) -> Any:
        """The simulator's state behind a position."""
        if position.state is not None and self.task.simulator is not None:
            return position.state
        if self.env is None or not offers(self.env, "state_from"):
            raise UserError(
                f"this agent needs the simulator's state, and {self.task.name} has no state_from() "
                "to read it off an observation"
            )
        return _state_from(self.env, position.observation)
