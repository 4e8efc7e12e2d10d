"""What a learned model gets wrong: along real episodes, and along the paths of its own search."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from muzero.core.env import Env
from muzero.core.turns import backed_up
from muzero.core.types import Edge, Episode, Leaf, Position
from muzero.dynamics.paired import BEYOND, ENDED, GOING, ILLEGAL, Errors, Paired, step_errors
from muzero.dynamics.sampled import Drawn
from muzero.envs.host.copied import CopiedEnv
from muzero.evaluation.episodes import Player, Turn, derived_seed, play_episode
from muzero.networks.network import Weights
from muzero.planners.agent import Agent
from muzero.planners.base import Decision
from muzero.planners.policy import SearchPolicy
from muzero.search.tree import Tree

MOST_STARTS = 2048
MOST_ROOTS = 256
MOST_NODES = 65_536

Row = dict[str, Any]


class Play(NamedTuple):
    """T real steps, episode after episode."""

    before: list[Position]
    after: list[Position]
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray  # signed, γ included
    left: np.ndarray  # steps of the episode after this one
    value: np.ndarray  # what the planner expected, for the player to move


@dataclass
class _Noting(Player):
    values: list[float | None] = field(default_factory=list)

    def plan(self, position: Position) -> Decision:
        decision = super().plan(position)
        self.values.append(decision.value)
        return decision


def own_play(
    agent: Agent, env: Env | None, gamma: float, episodes: int, seed: int, opening: int
) -> Play:
    """The agent takes both seats of a game. Positions get their states from `env`."""
    turns: list[Turn] = []
    left: list[int] = []
    states: dict[int, Any] = {}
    with closing(agent.task.open()) as episode:
        seats = [_Noting("agent", agent)] * agent.task.num_players

        def keep_state(episode: Episode) -> None:
            if isinstance(env, CopiedEnv):
                states[id(episode.position)] = env.adopt(episode.position, np.uint32(seed))

        for number in range(episodes):
            play_episode(episode, seats, derived_seed(seed, number), opening, keep_state, turns)
            left += reversed(range(len(turns) - len(left)))
    before, actions, outcomes = zip(*turns, strict=True)
    after, rewards, discounts, *_ = zip(*outcomes, strict=True)
    return Play(
        [x._replace(state=states.get(id(x), x.state)) for x in before],
        [x._replace(state=states.get(id(x), x.state)) for x in after],
        np.array(actions, agent.task.actions.dtype),
        np.array(rewards, np.float32),
        gamma * np.array(discounts, np.float32),
        np.array(left),
        np.array(seats[0].values, float),
    )


def stacked(policy: SearchPolicy, weights: Weights, positions: Sequence[Position]) -> Position:
    """One batch, as the policy takes it."""
    stateless = policy.dynamics.simulator is None
    seen = (p._replace(state=None) if stateless else p for p in positions)
    return jax.tree.map(lambda *x: np.stack(x), *(policy.recalled(weights, x) for x in seen))


def evenly(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


class Unrolled(NamedTuple):
    """Every field is [depth, starts]: the step with that number after each start."""

    step: np.ndarray  # its index in the play
    happened: np.ndarray  # false after the end of the episode
    goes_on: np.ndarray  # it led to a state that has a value and a policy
    errors: Errors
    imagined: tuple[Any, ...]  # reward, value and favourite action
    real: tuple[Any, ...]


@partial(jax.jit, static_argnums=0)
def _unroll(
    policy: SearchPolicy,
    weights: Weights,
    starts: Position,
    actions: Array,
    edges: Edge,
    reached: Position,
) -> Any:
    model, distribution = policy.dynamics.model(weights), policy.network.distribution

    def shown(edge: Edge, leaf: Leaf, legal: Array) -> tuple[Array, ...]:
        outputs = jnp.where(legal, leaf.logits, -jnp.inf) if legal.size else leaf.logits
        return edge.reward, leaf.value, distribution.mode(outputs)

    def step(state: Any, given: Any) -> tuple[Any, Any]:
        action, edge, position = given
        imagined, real = (
            model(jax.random.key(0), state, action),
            (edge, policy.dynamics.leaf(weights, position)),
        )
        errors = step_errors(distribution, imagined, real)
        return imagined[1].state, (
            errors,
            shown(*imagined, position.legal),
            shown(*real, position.legal),
        )

    return lax.scan(step, policy.dynamics.leaf(weights, starts).state, (actions, edges, reached))[1]


def unroll(policy: SearchPolicy, weights: Weights, play: Play, depth: int) -> Unrolled:
    """From real positions, imagine the actions that were really taken."""
    starts, ahead = (
        evenly(len(play.reward), MOST_STARTS * 10 // max(depth, 10)),
        np.arange(depth)[:, None],
    )
    steps = starts + np.minimum(ahead, play.left[starts])
    edges = Edge(*(x[steps] for x in (play.reward, play.discount, play.discount == 0)))
    needed, places = np.unique(steps, return_inverse=True)
    reached = jax.tree.map(
        lambda x: x[places.reshape(steps.shape)],
        stacked(policy, weights, [play.after[i] for i in needed]),
    )
    first = stacked(policy, weights, [play.before[i] for i in starts])
    found = _unroll(policy, weights, first, play.action[steps], edges, reached)
    happened = ahead <= play.left[starts]
    return Unrolled(steps, happened, happened & (play.discount[steps] != 0), *jax.device_get(found))


_values = jax.jit(
    lambda policy, weights, positions: policy.dynamics.leaf(weights, positions).value,
    static_argnums=0,
)


def real_returns(policy: SearchPolicy, weights: Weights, play: Play) -> np.ndarray:
    """[T] Discounted. At a time limit they go on with the network's own value, as in training."""
    lasts = np.flatnonzero(play.left == 0)
    final = np.asarray(
        _values(policy, weights, stacked(policy, weights, [play.after[i] for i in lasts]))
    )
    returns, onward = np.zeros(len(play.reward)), dict(zip(lasts, final, strict=True))
    for t in reversed(range(len(returns))):
        later = onward[t] if t in onward else returns[t + 1]
        returns[t] = backed_up(play.reward[t], play.discount[t], later)
    return returns


def value_function(policy: SearchPolicy, weights: Weights, play: Play) -> Row:
    """The values of real positions against the returns that followed."""
    starts, returns = evenly(len(play.reward), MOST_STARTS), real_returns(policy, weights, play)
    values = _values(policy, weights, stacked(policy, weights, [play.before[i] for i in starts]))
    gaps = np.asarray(values) - returns[starts]
    return {
        "positions": len(starts),
        "error": float(np.abs(gaps).mean()),
        "bias": float(gaps.mean()),
        "mean_size": float(np.abs(returns[starts]).mean()),
    }


def by_depth(depths: Any, errors: Errors, happened: Any, goes_on: Any) -> list[Row]:
    """Mean absolute errors, for each depth that was really reached."""

    def mean(values: Any, counted: Any) -> float | None:
        return float(values[counted].mean()) if counted.any() else None

    return [
        {
            "depth": int(depth),
            "steps": int((happened & here).sum()),
            "reward_error": mean(errors.reward, happened & here),
            "value_error": mean(errors.value, goes_on & here),
            "policy_error": mean(errors.policy, goes_on & here),
        }
        for depth in np.unique(depths[happened])
        for here in [depths == depth]
    ]


def along_play(unrolled: Unrolled) -> list[Row]:
    depths = np.indices(unrolled.step.shape)[0] + 1
    return by_depth(depths, unrolled.errors, unrolled.happened, unrolled.goes_on)


@partial(jax.jit, static_argnums=0)
def _search(policy: SearchPolicy, weights: Weights, key: Array, positions: Position) -> Tree | None:
    return policy.plan(weights, key, positions).tree


def search_trees(
    policy: SearchPolicy, weights: Weights, positions: Sequence[Position], seed: int
) -> Tree:
    """The agent's own searches, with every simulation replayed in the simulator."""
    count = np.clip(MOST_NODES // policy.settings.simulations, 1, MOST_ROOTS)
    roots = stacked(policy, weights, [positions[i] for i in evenly(len(positions), count)])
    return jax.device_get(_search(policy, weights, np.array([seed, 0], np.uint32), roots))


def paired_states(tree: Tree) -> Paired:
    state = tree.leaf.state
    return state.state if isinstance(state, Drawn) else state


def along_search(tree: Tree) -> Row:
    """Each row of the tree after the first is one simulation."""
    nodes = jax.tree.map(lambda x: x[1:], paired_states(tree)._replace(imagined=None, true=None))
    status = nodes.status
    return {
        "simulations": status.size,
        "illegal_share": float((status == ILLEGAL).mean()),
        "beyond_end_share": float((status == BEYOND).mean()),
        "by_depth": by_depth(nodes.depth, nodes.errors, status <= ENDED, status == GOING),
    }
