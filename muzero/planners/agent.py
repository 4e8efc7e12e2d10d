"""Dynamics, a planner and any weights, compiled and put to play."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.env import Env
from muzero.core.errors import UserError
from muzero.core.kernel import on_one_device, using_cpu
from muzero.core.types import Position, Task
from muzero.envs.host.copied import CopiedEnv
from muzero.networks.network import Network, State, Weights
from muzero.planners.base import Decision, Planner
from muzero.planners.contract import Plan
from muzero.planners.lasting import LastingSearch
from muzero.planners.observer import Observer
from muzero.planners.packed import Packed
from muzero.planners.policy import SearchPolicy, require_tree_memory
from muzero.planners.worlds import Worlds
from muzero.search.tree import Tree

_NODES_PER_BATCH = 65_536


class SearchResult(NamedTuple):
    """What `Agent.search` found. For a batch, every field has a leading axis."""

    action: Any  # as the environment takes it
    value: Any  # for the player to move
    policy: np.ndarray  # [A] the search's improved policy
    visits: np.ndarray  # [A]
    q: np.ndarray  # [A] NaN where unvisited
    prior: np.ndarray  # [A] the network's policy, as the search used it
    actions: np.ndarray  # [A, ...] what each entry is for: all actions, or the vectors drawn


class _Viewable(SearchResult):
    """In a notebook it shows the search, which is then run again to record it."""

    view: Callable[[], str | None]

    def _repr_html_(self) -> str | None:
        return self.view() if hasattr(self, "view") else None

    def __repr__(self) -> str:
        return repr(SearchResult(*self))

    def __reduce__(self) -> tuple[Any, ...]:
        return SearchResult, tuple(self)


@functools.partial(jax.jit, static_argnums=0)
def _plan(policy: SearchPolicy, *given: Any) -> Packed:
    return Packed.of(policy.plan(*given), policy.searcher.films)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _call(network: Network, method: str, is_batch: bool, weights: Weights, *inputs: Any) -> Any:
    if is_batch:
        return getattr(network, method)(weights, *inputs)
    batch = jax.tree.map(lambda x: x[None], inputs)
    return jax.tree.map(lambda x: x[0], getattr(network, method)(weights, *batch))


def _is_traced(tree: Any) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(tree))


def _fetched(array: Array) -> Any:
    return array if _is_traced(array) else np.asarray(array)[()]


def _stacked(items: Sequence[Any]) -> Any:
    def stack(*arrays: Any) -> Any:
        # NumPy is far quicker here, but cannot hold the keys that a simulator's state may have.
        is_plain = isinstance(getattr(arrays[0], "dtype", np.dtype(int)), np.dtype)
        return np.array(arrays) if is_plain else jnp.stack(arrays)

    return jax.tree.map(stack, *items)


class Agent(Planner):
    """What `muzero.load` returns. It plays its best move, with no exploration noise. With hidden
    information it draws its move, since a player who never varies can be read.

    Observations and actions are as the environment itself has them, one at a time or in a batch.
    """

    name = "agent"
    config: Any = None  # of the run that it comes from
    is_snapshot = False  # of a run that is still training
    view: Any = staticmethod(lambda *_: None)  # (agent, position, its seed and draws) -> HTML

    def __init__(
        self, task: Task, policy: SearchPolicy, weights: Any, env: Env | None = None
    ) -> None:
        """`env` is the simulator to plan on, where `task` has none of its own."""
        super().__init__(task)
        self._weights = jax.device_put(weights)
        self._mixes = isinstance(policy.planner, Worlds)
        self.sees_state = policy.dynamics.simulator is not None and not self._mixes
        self.env = policy.copies if isinstance(policy.copies, CopiedEnv) else task.simulator or env
        self._observer = Observer(task, policy.history, self.env)
        self._use(policy)

    def _use(self, policy: SearchPolicy) -> None:
        self.policy, self._lasting = policy, LastingSearch(policy) if policy.lasts else None
        if not self._lasting:
            require_tree_memory(policy, 1)

    def __str__(self) -> str:
        return self.name

    @property
    def weights(self) -> Weights:
        return self._weights

    @weights.setter
    def weights(self, weights: Weights) -> None:
        if self.is_snapshot:
            raise UserError(
                "row.agent is a copy, so assigning to its weights would not change the run. "
                "Call row.set_params(params)"
            )
        self._weights = weights

    @property
    def is_predictable(self) -> bool:
        s = self.policy.settings
        is_plain = (
            s.planner == "astar" or s.rule == "none" or (s.planner, s.rule) == ("mcts", "gumbel")
        )
        draws = s.samples or s.rollout_weight or not self.weights or self.policy.network.chance
        return is_plain and not (draws or self._mixes or self._lasting or self.policy.remembers)

    def reset(self, seed: int = 0, *, ended: Any = None) -> None:
        """Forget the last episode, or in a batch those where `ended` [B] is true."""
        if ended is None:
            super().reset(seed)
        if self._lasting:
            self._lasting.tree = None
        self._observer.forget(ended)

    def act(self, observation: Any, action_mask: Any = None, *, env: Any = None) -> Any:
        """Search, and note the action as played, for agents that remember.

        `action_mask` is nonzero for legal actions, like Gymnasium's `info["action_mask"]`.
        `env` is the running environment, for an agent that plans on copies of it, or that must
        be told whose turn it is.
        """
        positions, is_batch = self._read(observation, action_mask, env)
        actions = [plan.action for plan in self._plans(positions)]
        if self.policy.remembers:
            self._observer.remember(positions, actions)
        decoded = list(map(self.task.decode, actions))
        return np.array(decoded) if is_batch else decoded[0]

    def search(self, observation: Any, action_mask: Any = None, *, env: Any = None) -> SearchResult:
        """The action that `act` would choose, with the statistics behind it. Nothing is noted."""
        positions, is_batch = self._read(observation, action_mask, env)
        keys = self.seed, self.draws
        found = list(map(self._result, self._plans(positions)))
        if is_batch:
            return _stacked(found)
        result = _Viewable(*found[0])
        result.view = functools.partial(self.view, self, positions[0], keys)
        return result

    def represent(self, observation: Any) -> State:
        """h: the model's state, a pytree whose `latent` is what the model itself returned.

        Like `dynamics` and `predict`, it works under `jit`, `vmap` and `jax.export`. It then takes
        the float array that the network sees, with any history stacked on its last axis.
        """
        if _is_traced(observation):
            if self.policy.network.recall:
                raise UserError("represent() reads this agent's memory, so call it outside jit")
            return self._network("represent", *self._observer.traced(observation))
        encoded, is_batch = self._observer.encoded(observation)
        positions = self._observer.positions(encoded, [None] * len(encoded))
        seen = [self.policy.recalled(self.weights, position).observation for position in positions]
        return self._network("represent", is_batch, np.stack(seen) if is_batch else seen[0])

    def dynamics(self, state: State, action: Any, key: Array | None = None) -> tuple[State, Any]:
        """g: the imagined next state, and the reward of the player who moved.

        A Stochastic MuZero draws the outcome anew at each call, or from `key` if it is given.
        """
        if not self.policy.network.has_dynamics:
            raise UserError(f"{self} plans on the simulator, so it has no learned dynamics")
        batch = self._batch_of(state)
        is_traced = _is_traced((state, action, key))
        if key is not None:
            draws: Any = jax.random.bits(key, batch, jnp.uint32)
        elif is_traced and self.policy.network.chance:
            raise UserError("under jit or vmap, a stochastic model needs dynamics(..., key=key)")
        else:
            draws = np.random.default_rng(self.next_key()).integers(
                2**32, size=batch, dtype=np.uint32
            )
        if _is_traced(action):
            action = self._observer.traced_action(action, batch)
        else:
            action = self.task.encode_action(action, batch)
        state, reward = self._network("state_and_reward", bool(batch), state, action, draws)
        return state, _fetched(reward)

    def predict(self, state: State) -> tuple[np.ndarray, Any]:
        """f: the policy and the value. The policy is probabilities where actions are discrete, and
        otherwise the outputs that `muzero.core.distributions` describes.
        """
        outputs, value = self._network("policy_and_value", bool(self._batch_of(state)), state)
        policy = jax.nn.softmax(outputs) if self.task.num_actions else outputs
        return _fetched(policy), _fetched(value)

    def plan(self, position: Position) -> Decision:
        return self._decision(self._plans([position])[0])

    def watch(self, position: Position) -> tuple[Decision, Tree | None]:
        """As `plan`, with the tree and its film, if the planner grows one."""
        (plan,) = self._plans([position], films=True)
        return self._decision(plan), plan.tree

    def compile(self, position: Position) -> None:
        for _ in range(1 + self.policy.settings.reuse):
            self._plans([position], seconds=-1)

    def choose(self, positions: Sequence[Position], seed: int) -> Iterator[int]:
        if self._lasting or not self.weights:
            return super().choose(positions, seed)
        return (int(plan.action) for plan in self._in_batches(positions, seed))

    def policies(self, positions: Sequence[Position], seed: int) -> Iterator[np.ndarray]:
        if not self._mixes:
            return super().policies(positions, seed)
        return (np.asarray(plan.policy) for plan in self._in_batches(positions, seed))

    def _in_batches(self, positions: Sequence[Position], seed: int) -> Iterator[Plan]:
        """Several times faster than singly. The last is padded, to compile only once."""
        self.reset(seed)
        size = int(np.clip(_NODES_PER_BATCH // self.policy.settings.simulations, 1, 64))
        for first in range(0, len(positions), size):
            batch = list(positions[first : first + size])
            yield from self._plans(batch + batch[:1] * (size - len(batch)))[: len(batch)]

    def _read(self, observation: Any, action_mask: Any, env: Any) -> tuple[list[Position], bool]:
        if _is_traced((observation, action_mask)):
            raise UserError(
                "act() and search() run in Python and compile themselves, so they cannot go under "
                "jit or vmap. They take batches. represent(), dynamics() and predict() can"
            )
        encoded, is_batch = self._observer.encoded(observation)
        legal = self._observer.legal(observation, is_batch, action_mask)
        positions = self._observer.positions(encoded, legal)
        return self._observer.in_env(positions, env if is_batch or env is None else [env]), is_batch

    def _network(self, method: str, is_batch: bool, *inputs: Any) -> Any:
        return _call(self.policy.network, method, is_batch, self.weights, *inputs)

    @functools.cached_property
    def _one_state(self) -> Any:
        blank = np.zeros(self.policy.network.inputs.shape, np.float32)
        return jax.eval_shape(functools.partial(self._network, "represent", False), blank)

    def _batch_of(self, state: State) -> tuple[int, ...]:
        """() for one state, and (B,) for a batch."""
        if len({jax.tree.structure(tree) for tree in (state, self._one_state)}) > 1:
            raise UserError("this is not a state of the agent's model. represent() gives one")
        given, one = (jax.tree.leaves(tree)[0] for tree in (state, self._one_state))
        return given.shape[: given.ndim - one.ndim]

    def _batch(self, positions: Sequence[Position], key: Any) -> Position:
        policy = self.policy
        if policy.copies:
            positions = policy.copies.with_states(positions, key)
        else:
            state = self._observer.state if policy.dynamics.simulator else lambda _: None
            positions = [position._replace(state=state(position)) for position in positions]
        if self.weights:
            return _stacked([policy.recalled(self.weights, x) for x in positions])
        # With no value to stand for what follows the time limit, it must know how near that is.
        times: Any = np.array([x.time or 0 for x in positions], np.int32)
        return _stacked([Position(x.state, None, x.legal) for x in positions])._replace(time=times)

    def _plans(
        self, positions: Sequence[Position], films: bool = False, seconds: float = 0
    ) -> list[Plan]:
        """One for each position, in NumPy arrays. With `films`, the one plan has its tree."""
        deadline = time.monotonic() + (seconds or self.policy.settings.seconds or math.inf)
        if len(positions) > 1:
            if self._lasting:
                raise UserError("reuse and seconds are for one observation at a time, not a batch")
            require_tree_memory(self.policy, len(positions))
        policy, key = self.policy, self.next_key()
        given = (self.weights, key, self._batch(positions, key))
        if films:
            policy = replace(policy, searcher=replace(policy.searcher, films=True))
        with on_one_device() if self.weights else using_cpu():
            if self._lasting:
                found = self._lasting.search(*given, self.next_key, deadline, films)
            else:
                found = _plan(policy, *given)
        plans = found.plans()
        if policy.copies:
            policy.copies.raise_failure()
        if self.weights and not all(math.isfinite(plan.value) for plan in plans):
            raise UserError("the network's value is NaN. Does the observation hold NaN?")
        if not (self.weights or math.isfinite(plans[0].value + plans[0].q.sum())):
            raise UserError(f"{self.task.name} returned a NaN or infinite reward")
        return [plans[0]._replace(tree=jax.tree.map(jnp.copy, found.tree))] if films else plans

    def _decision(self, plan: Plan) -> Decision:
        decision = Decision.of(plan, self.task.num_players)
        return decision._replace(nodes=self._lasting.spent) if self._lasting else decision

    def _result(self, plan: Plan) -> SearchResult:
        count, blank = self.task.num_actions, np.zeros_like(plan.policy)
        prior = blank + 1 / len(blank) if plan.prior is None else plan.prior
        rows: Any = [
            prior,
            plan.policy,
            *(blank if x is None else x for x in (plan.visits, plan.q)),
        ]
        if count and plan.candidates is not None:
            rows = [np.bincount(plan.candidates, row, count).astype(np.float32) for row in rows]
        prior, policy, visits, q = rows
        return SearchResult(
            self.task.decode(plan.action),
            float(plan.value),
            policy,
            visits.astype(int),
            np.where(visits > 0, q, np.nan),
            prior,
            np.array(list(map(self.task.decode, range(count) if count else plan.candidates))),
        )
