"""A ring of recent steps on the device, with one lane per environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core import turns
from muzero.core.actions import Actions
from muzero.training.replay.final_observations import FinalObservations

LEAST_PRIORITY = 1e-3


class Record(NamedTuple):
    """One step. Episodes follow each other in a lane with no gap.

    By seat, rewards and values have a last axis for the players.
    """

    observation: Array
    legal: Array  # [A]
    action: Array
    reward: Array
    discount: Array  # +1, −1 or 0, without γ
    truncated: Array
    policy: Array  # [A] the search's policy; or [K], over `candidates`
    value: Array  # the value that search found
    explored: Array  # the action was a random one
    next_value: Array  # at a truncation: the value of the observation reached, when it was stored
    candidates: Any = None  # [K, D] where actions are vectors
    state: Any = None  # the simulator's, where Reanalyse needs it
    priority: Any = None  # the last error of the network's value
    passes: Any = None  # by seat
    others: Any = None  # [P − 1, ...] with hidden information: the other players' views


class Experience(NamedTuple):
    """Every field is [steps, envs, ...]."""

    records: Record
    reached: Array  # the observation after each step, before any reset
    carried: Any = ()  # [1, envs, ...] by a memory, into the first step


def blank_step(observation: Any, actions: Actions, samples: int = 0, seats: int = 0) -> Record:
    """The shapes and types of one step. `observation` has those of a stored observation."""

    def field(*shape: int, dtype: Any = jnp.float32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    value = field(seats) if seats else field()
    return Record(
        observation=observation,
        legal=field(actions.mask_size, dtype=bool),
        action=field(*actions.shape, dtype=actions.dtype),
        reward=value,
        discount=field(),
        truncated=field(dtype=bool),
        policy=field(actions.num_discrete or samples),
        value=value,
        explored=field(dtype=bool),
        next_value=value,
        passes=field(dtype=jnp.int32) if seats else None,
        candidates=None
        if actions.num_discrete
        else field(samples, *actions.shape, dtype=actions.dtype),
    )


class Replay(NamedTuple):
    steps: Record  # [length, lanes, ...]
    # Where targets bootstrap from the current network.
    final_observations: FinalObservations | None = None
    carried: Any = ()  # [slots, lanes, ...] by a memory, into the first step of each iteration

    @property
    def length(self) -> int:
        return len(self.steps.reward)

    def revalued(self, runs: Record, starts: "Starts", value: Callable[[Array], Array]) -> Record:
        """[window, B] With the `value` of the observation that each first truncation reached."""
        if self.final_observations is None:
            return runs
        first = runs.truncated.argmax(0)
        final, is_known = self.final_observations.after_step(
            starts.row + first, starts.lane, self.length
        )
        is_renewed = is_known & (jnp.arange(len(runs.reward))[:, None] == first)
        is_renewed = turns.for_each(is_renewed, runs.next_value)
        return runs._replace(next_value=jnp.where(is_renewed, value(final), runs.next_value))


def empty_steps(length: int, lanes: int, step: Record) -> Record:
    """Every field is [length, lanes, ...]."""
    return jax.tree.map(lambda x: jnp.zeros((length, lanes, *x.shape), x.dtype), step)


def add(replay: Replay, written: Array, records: Record, reached: Array) -> Replay:
    """Store [T, lanes] records after the `written` rows added so far, over the oldest."""
    steps, final_observations, _ = replay
    if steps.priority is not None:
        # New steps come first, since nothing is known of their error.
        highest = jnp.maximum(steps.priority.max(), LEAST_PRIORITY)
        records = records._replace(priority=jnp.full(records.reward.shape, highest))
    rows = (written + jnp.arange(len(records.reward))) % replay.length
    steps = jax.tree.map(lambda old, new: old.at[rows].set(new.astype(old.dtype)), steps, records)
    if final_observations is not None:
        final_observations = final_observations.with_steps(
            written, replay.length, records.truncated, reached
        )
    return Replay(steps, final_observations, replay.carried)


class Starts(NamedTuple):
    """Where B runs of consecutive steps begin. Rows are counted from the start of training."""

    row: Array
    lane: Array
    chance: Any = None  # of being drawn, up to a factor, where that is not uniform


def uniform_starts(
    replay: Record, usable: Array, key: Array, batch: int, window: int, stride: int = 1
) -> Starts:
    """Runs of `window` steps within the rows [usable[0], usable[1]), from every `stride`-th."""
    lanes, rows = replay.reward.shape[1], (usable[1] - window - usable[0]) // stride + 1
    draw = jax.random.randint(key, (batch,), 0, rows * lanes)
    return Starts(usable[0] + draw // lanes * stride, draw % lanes)


def prioritised_starts(
    replay: Record, usable: Array, key: Array, shape: tuple[int, ...], window: int, alpha: float
) -> Starts:
    """The same runs, each in proportion to priority^α."""
    lanes = replay.reward.shape[1]
    count = (usable[1] - window + 1 - usable[0]) * lanes
    chances = jnp.roll(replay.priority, -usable[0], 0).ravel() ** alpha
    below = jnp.cumsum(jnp.where(jnp.arange(chances.size) < count, chances, 0))
    draw = jnp.minimum(
        jnp.searchsorted(below, jax.random.uniform(key, shape) * below[-1]), count - 1
    )
    return Starts(usable[0] + draw // lanes, draw % lanes, chances[draw])


def importance(chances: Array, beta: float) -> Array:
    """[B] P^−β, scaled to a mean of 1."""
    weights = chances**-beta
    return weights / weights.mean()


def with_errors(replay: Record, starts: Starts, errors: Array) -> Array:
    """The priorities, after the values at `starts` were found to be off by `errors`."""
    where = starts.row % len(replay.priority), starts.lane
    # Cleared first, so that of several errors for one position the largest always counts.
    return replay.priority.at[where].set(0).at[where].max(errors + LEAST_PRIORITY)


def observations(replay: Record, rows: Array, lanes: Array, frames: int = 1) -> Array:
    """The observations at these rows, as floats.

    With `frames` above 1 a row holds only its newest frame, and the earlier ones of its episode are
    stacked behind it here.
    """
    length = len(replay.reward)
    if frames == 1:
        return replay.observation[rows % length, lanes].astype(jnp.float32)
    stack, is_known = [], jnp.ones(jnp.broadcast_shapes(rows.shape, lanes.shape), bool)
    for back in range(frames):
        where = (rows - back) % length, lanes
        if back:
            is_known &= (rows >= back) & (replay.discount[where] != 0) & ~replay.truncated[where]
        frame = replay.observation[where]
        stack.append(frame * jnp.expand_dims(is_known, range(is_known.ndim, frame.ndim)))
    return jnp.concatenate(stack, -1).astype(jnp.float32)


def runs_from(
    replay: Record, starts: Starts, window: int, observed: int, masks: int = 1, frames: int = 1
) -> Record:
    """[window, B] Only the first `observed` observations are read, and `masks` legal masks."""
    rows = starts.row + jnp.arange(window)[:, None]
    places = rows % len(replay.reward)
    steps = jax.tree.map(lambda field: field[places, starts.lane], replay._replace(state=None))
    return steps._replace(
        observation=observations(replay, rows[:observed], starts.lane, frames),
        legal=replay.legal[places[:masks], starts.lane],
    )


class Symmetries(NamedTuple):
    cells: Any  # [S, cells]
    actions: Any  # [S, A]

    def applied(self, key: Array, steps: Record) -> Record:
        """[window, B] Each run of steps under one random symmetry."""

        def image(run: Record, cells: Array, actions: Array) -> Record:
            flat = run.observation.reshape(len(run.observation), len(cells), -1)
            return run._replace(
                observation=flat[:, cells].reshape(run.observation.shape),
                legal=run.legal[:, actions],
                policy=run.policy[:, actions],
                action=(actions == run.action[:, None]).argmax(-1),
            )

        chosen = jax.random.randint(key, steps.action.shape[1:], 0, len(self.cells))
        return jax.vmap(image, (1, 0, 0), 1)(steps, *(jnp.asarray(x)[chosen] for x in self))


def implied_next_value(value: Array, reward: Array, discount: Array, gamma: float) -> Array:
    """The bootstrap with which a truncated step is worth `value`."""
    return (value - reward) * discount / gamma


def cut_episodes(steps: Record, written: int, gamma: float) -> Record:
    """Truncate every lane at its newest step, which is then worth what search found for it."""
    row = (written - 1) % len(steps.reward)
    last = jax.tree.map(lambda x: x[row], steps)
    discount, is_cut = (turns.for_each(x, last.value) for x in (last.discount, last.truncated))
    implied = implied_next_value(last.value, last.reward, discount, gamma)
    implied = implied if last.passes is None else turns.rotated(implied, -last.passes)
    bootstrap = jnp.where(is_cut, last.next_value, implied)
    return steps._replace(
        truncated=jnp.asarray(steps.truncated).at[row].set(True),
        next_value=jnp.asarray(steps.next_value).at[row].set(bootstrap),
    )
