"""A trained network with its search."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from muzero.core.errors import UserError
from muzero.core.kernel import on_one_device
from muzero.core.types import Env, Position, Task
from muzero.networks.network import Network, State, Weights
from muzero.planners.base import Branch, Decision, Planner
from muzero.planners.continued import ContinuedSearch
from muzero.planners.observer import Observer
from muzero.planners.outline import outline_tree
from muzero.planners.policy import SearchPolicy, require_tree_memory
from muzero.planners.table import Table, decision_of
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


@on_one_device()
def _search(
    policy: SearchPolicy, weights: Weights, key: Array, positions: Position
) -> tuple[tuple[Array, Array | None], Tree | None]:
    searched = policy.search(weights, key, positions)
    return searched.table(), searched.tree


_with_tree = jax.jit(_search, static_argnums=0)
_without_tree = jax.jit(lambda *args: _search(*args)[0], static_argnums=0)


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
    """What `muzero.load` returns. It plays its best move, with no exploration noise.

    Observations and actions are as the environment itself has them, one at a time or in a batch.
    """

    name = "agent"
    config: Any = None  # of the run that it comes from
    is_snapshot = False  # of a run that is still training
    view: Any = staticmethod(lambda *_: None)  # (agent, position, its seed and draws) -> HTML

    def __init__(
        self, task: Task, policy: SearchPolicy, weights: Weights, env: Env | None = None
    ) -> None:
        """`env` is the simulator to plan on, where `task` has none of its own."""
        super().__init__(task)
        require_tree_memory(policy, 1)
        self.policy, self._weights = policy, jax.device_put(weights)
        self.env = policy.copies or task.simulator or env
        self.sees_state = policy.dynamics.simulator is not None
        self._observer = Observer(task, policy.history, self.env)
        self._continued = ContinuedSearch(policy) if policy.lasts else None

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
        draws = s.samples or s.rollout_weight or self.policy.network.chance
        return is_plain and not (draws or self._continued or self.policy.history.is_kept)

    def reset(self, seed: int = 0, *, ended: Any = None) -> None:
        """Forget the last episode, or in a batch those where `ended` [B] is true."""
        if ended is None:
            super().reset(seed)
        if self._continued:
            self._continued.tree = None
        self._observer.forget(ended)

    def act(self, observation: Any, action_mask: Any = None, *, env: Any = None) -> Any:
        """Search, and note the action as played, for agents that keep a history.

        `action_mask` is nonzero for legal actions, like Gymnasium's `info["action_mask"]`.
        `env` is the running environment, for an agent that plans on copies of it, or that must
        be told whose turn it is.
        """
        positions, is_batch = self._read(observation, action_mask, env)
        actions = [decision.action for decision in self._plan_all(positions)]
        self._observer.remember(positions, actions)
        decoded = list(map(self.task.decode, actions))
        return np.array(decoded) if is_batch else decoded[0]

    def search(self, observation: Any, action_mask: Any = None, *, env: Any = None) -> SearchResult:
        """The action that `act` would choose, with the statistics behind it. Nothing is noted."""
        positions, is_batch = self._read(observation, action_mask, env)
        keys = self.seed, self.draws
        found = list(map(self._result, *self._tables(positions)))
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
            return self._network("represent", *self._observer.traced(observation))
        encoded, is_batch = self._observer.encoded(observation)
        positions = self._observer.positions(encoded, [None] * len(encoded))
        seen = [self.policy.history.recalled(position).observation for position in positions]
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
        if self._continued is None:
            return self._plan_all([position])[0]
        found, nodes = self._continued.search(*self._inputs([position])[1:])
        return self._first_decision(found)._replace(nodes=nodes)

    def compile(self, position: Position) -> None:
        for _ in range(1 + self.policy.settings.reuse):
            self.plan(position)

    def choose(self, positions: Sequence[Position], seed: int) -> Iterator[int]:
        """In batches, which is several times faster. The last is padded, to compile only once."""
        if self._continued:
            yield from super().choose(positions, seed)
            return
        self.reset(seed)
        size = int(np.clip(_NODES_PER_BATCH // self.policy.settings.simulations, 1, 64))
        for first in range(0, len(positions), size):
            batch = list(positions[first : first + size])
            decisions = self._plan_all(batch + batch[:1] * (size - len(batch)))
            yield from (decision.action for decision in decisions[: len(batch)])

    def watch(self, position: Position) -> tuple[Decision, Tree | None]:
        if self._continued:
            return self.plan(position), jax.tree.map(jnp.copy, self._continued.tree)
        policy, *inputs = self._inputs([position])
        found, tree = _with_tree(
            replace(policy, searcher=replace(policy.searcher, films=True)), *inputs
        )
        decision = self._first_decision(found)
        policy.raise_failure()
        return decision, tree

    def outline(self, position: Position) -> tuple[Decision, Branch]:
        decision, tree = self.watch(position)
        if tree is None:
            raise UserError("drawing a tree needs planner=mcts with a search, on backend=native")
        env = self.policy.dynamics.simulator and self.env
        names = env.outcome_name if env else "code {}".format
        return decision, outline_tree(tree, decision.action, self.task, names)

    def _read(self, observation: Any, action_mask: Any, env: Any) -> tuple[list[Position], bool]:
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

    def _inputs(self, positions: Sequence[Position]) -> tuple[Any, ...]:
        policy, key = self.policy, self.next_key()
        if len(positions) > 1:
            require_tree_memory(policy, len(positions))
        if policy.copies:
            positions = policy.with_states(positions, key)
        else:
            state = self._observer.state if policy.dynamics.simulator else lambda _: None
            positions = [position._replace(state=state(position)) for position in positions]
        return policy, self.weights, key, _stacked(list(map(policy.history.recalled, positions)))

    def _tables(self, positions: Sequence[Position]) -> tuple[Any, Any]:
        if self._continued is None:
            tables, drawn = _without_tree(*self._inputs(positions))
        elif len(positions) == 1:
            tables, drawn = self._continued.search(*self._inputs(positions)[1:])[0]
        else:
            raise UserError("reuse and seconds are for one observation at a time, not for a batch")
        tables = np.asarray(tables)
        self.policy.raise_failure()
        return tables, [None] * len(positions) if drawn is None else np.asarray(drawn)

    def _decision(self, table: np.ndarray, drawn: Any) -> Decision:
        return decision_of(table, drawn, players=self.task.num_players)

    def _first_decision(self, found: Any) -> Decision:
        return self._decision(*jax.tree.map(lambda x: np.asarray(x)[0], found))

    def _plan_all(self, positions: Sequence[Position]) -> list[Decision]:
        return list(map(self._decision, *self._tables(positions)))

    def _result(self, table: np.ndarray, drawn: Any) -> SearchResult:
        decision, found, count = self._decision(table, drawn), Table(*table), self.task.num_actions
        rows = np.array([found.prior, found.weights, found.visits, found.q])
        if count and drawn is not None:
            rows = np.array([np.bincount(drawn, row, count) for row in rows], np.float32)
        prior, policy, visits, q = rows
        return SearchResult(
            self.task.decode(decision.action),
            decision.value,
            policy,
            visits.astype(int),
            np.where(visits > 0, q, np.nan),
            prior,
            np.array([self.task.decode(a) for a in (range(count) if count else drawn)]),
        )
