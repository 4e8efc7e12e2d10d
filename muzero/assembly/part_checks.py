"""Trace each of a user's parts once, so that a fault is reported by name before anything starts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from muzero.assembly.parts import of_kind
from muzero.core.errors import UserError, cause_of
from muzero.networks.memory import Recall
from muzero.networks.network import AUXILIARY, RESERVED_NAMES, Network
from muzero.planners.contract import Plan
from muzero.planners.policy import SearchPolicy
from muzero.search.tree import ROOT, Node, new_tree
from muzero.training.learner import Learner
from muzero.training.losses import Loss, term_value
from muzero.training.targets.maker import Improved

_BATCH = 3  # unlike any other axis is likely to be
_FUNCTIONS = ("represent", "dynamics", "predict")


def _trace(function: Callable[[Any], Any]) -> Any:
    return jax.eval_shape(function, jax.random.key(0))


def _layout(tree: Any) -> Any:
    return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", tree)


def _require_shape(what: str, value: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(value, jax.Array | float) or jnp.shape(value) != shape:
        found = list(value.shape) if isinstance(value, jax.Array) else type(value).__name__
        raise UserError(f"{what} must be an array of shape {list(shape)}, not {found}")


def _require_batch(what: str, tree: Any, ndim: int | None = None) -> None:
    leaves = jax.tree.leaves(tree)
    if not leaves or any(
        jnp.shape(x)[:1] != (_BATCH,) or ndim not in (None, jnp.ndim(x)) for x in leaves
    ):
        wanted = "[B, n]" if ndim else "[B, ...]"
        raise UserError(f"{what} must be {wanted}. With B = {_BATCH} it is {_layout(tree)}")


def try_model(network: Network) -> None:
    model = network.model
    if sum(hasattr(getattr(type(model), name), "compact") for name in _FUNCTIONS) > 1:
        raise UserError("make its layers in setup(): several nn.compact methods would share names")

    def run(key: Any) -> None:
        params: dict[str, Any] = {}

        def call(method: str, *arguments: Any) -> Any:
            try:
                result, made = model.apply(
                    {"params": params}, *arguments, method=method, rngs=key, mutable="params"
                )
            except Exception as error:
                raise UserError(f"in {method}(): {cause_of(error)}") from error
            params.update(made["params"])
            return result

        state = call("represent", network.inputs.blank(_BATCH))
        _require_batch("the state from represent()", state)
        if network.has_dynamics:
            actions = network.actions
            chosen = actions.features(actions.random(key, (_BATCH,)))
            codes = jnp.zeros((_BATCH, network.chance.codes if network.chance else 0))
            result = call("dynamics", state, jnp.concatenate([chosen, codes], -1))
            if not (type(result) is tuple and len(result) == 2):
                raise UserError("dynamics() must return the next state and features for the reward")
            if _layout(result[0]) != _layout(state):
                raise UserError(
                    f"dynamics() turns the state from {_layout(state)} into {_layout(result[0])}"
                )
            _require_batch("the features from dynamics()", result[1], 2)
        _require_batch("the features from predict()", call("predict", state), 2)
        _require_batch("embedding()", call("embedding", state), 2)
        if taken := sorted(params.keys() & set(RESERVED_NAMES)):
            raise UserError(f"the name {taken[0]!r} is taken. Give that layer another")

    _trace(run)
    _trace(lambda key: network(network.init(key), jnp.zeros((1, *network.inputs.shape))))


def try_memory(recall: Recall) -> tuple[int, ...]:
    """Gives the shape of what is recalled."""

    def run(key: Any) -> Any:
        features = recall.torso.init_with_output(key, recall.inputs.blank(_BATCH))[0]
        features, first = features.reshape(_BATCH, -1), recall.memory.first(_BATCH)
        _require_batch("first()", first)
        result = recall.memory.init_with_output(key, first, features)[0]
        if not (type(result) is tuple and len(result) == 2):
            raise UserError("it must return what it carries on, and its output")
        if _layout(result[0]) != _layout(first):
            raise UserError(f"it turns {_layout(first)} into {_layout(result[0])}")
        _require_batch("its output", result[1], 2)
        return jnp.concatenate([features[0], result[1][0]])

    return _trace(run).shape


def try_heads(network: Network) -> None:
    def run(key: Any) -> None:
        weights, bins = network.init(key), network.support.bins
        state = network.represent(weights, jnp.zeros((_BATCH, *network.inputs.shape)))
        policy, value = network.predict(weights, state)
        _require_shape("policy()", policy, (_BATCH, network.distribution.size))
        _require_shape("value()", value, (_BATCH, *value.shape[1:-1][:1], bins))
        _require_shape("combine()", network.value_of(weights, value), (_BATCH,))
        if network.has_dynamics:
            reward = network.dynamics(weights, state, network.actions.random(key, (_BATCH,)))[1]
            _require_shape("reward()", reward, (_BATCH, bins))

    _trace(run)


def try_rule(policy: SearchPolicy) -> None:
    def run(key: Any) -> None:
        weights = policy.network.init(key)
        for training in (True, False):
            policy.plan(weights, key, policy.blank_position(), training)

    _trace(run)


def try_planner(policy: SearchPolicy) -> None:
    actions = policy.network.actions

    def run(key: Any) -> None:
        positions = jax.tree.map(lambda x: x.repeat(_BATCH, 0), policy.blank_position())
        plan = policy.plan(policy.network.init(key), key, positions, jnp.ones((), bool), 0.0)
        of_kind(plan, Plan)
        _require_shape("its action", plan.action, (_BATCH, *actions.shape))
        _require_shape("its value", plan.value, (_BATCH,))
        if actions.num_discrete and not jnp.issubdtype(plan.action.dtype, jnp.integer):
            raise UserError(f"its action must be a whole number, not {plan.action.dtype}")
        count = actions.num_discrete
        if plan.candidates is not None or not count:
            count = jnp.shape(plan.policy)[-1]
            _require_shape("its candidates", plan.candidates, (_BATCH, count, *actions.shape))
        for name in ("policy", "visits", "q"):
            if name == "policy" or getattr(plan, name) is not None:
                _require_shape(f"its {name}", getattr(plan, name), (_BATCH, count))

    _trace(run)


def try_maker(learner: Learner) -> None:
    maker, rows, actions = learner.maker, learner.rows, learner.network.actions
    if odd := set(maker.reads) - {"policy", "value"}:
        raise UserError(f"reads may name 'policy' and 'value', not {odd.pop()!r}")

    def checked(*given: Any) -> Improved:
        made = Improved(*maker(*given))
        count = actions.num_discrete or jnp.shape(made.policy)[-1]
        _require_shape("its value", made.value, (rows, _BATCH))
        _require_shape("its policy", made.policy, (rows, _BATCH, count))
        if not actions.num_discrete:
            _require_shape("its candidates", made.candidates, (rows, _BATCH, count, *actions.shape))
        return made

    def run(key: Any) -> None:
        weights, watched = learner.network.init(key), replace(learner, maker=cast(Any, checked))
        watched.blank_batch(weights, key, _BATCH)
        _require_shape("policy_loss()", maker.policy_loss(learner.blank_unroll(weights, key)), ())

    _trace(run)


def try_bonus(learner: Learner) -> None:
    bonus, network = learner.bonus, learner.network
    assert bonus is not None

    def run(key: Any) -> None:
        state = bonus.init(key, network.inputs.shape)
        steps = jnp.zeros((_BATCH, *network.inputs.shape)), network.actions.random(key, (_BATCH,))
        if _layout(later := bonus.update(state, *steps)) != _layout(state):
            raise UserError(f"update() turns the state from {_layout(state)} into {_layout(later)}")
        _require_shape("its result", bonus(state, *steps, jnp.zeros(())), (_BATCH,))

    _trace(run)


def try_optimizer(learner: Learner) -> None:
    optimizer = learner.optimizer.transformation

    def run(key: Any) -> None:
        params = learner.network.init(key).params
        optimizer.update(params, optimizer.init(params), params)

    _trace(run)


def try_backup(policy: SearchPolicy, backup: Any) -> None:
    def run(key: Any) -> None:
        leaf = policy.dynamics.leaf(policy.network.init(key), policy.blank_position())
        node = Node(new_tree(policy.searcher.root(key, leaf), 2), 0, ROOT)
        _require_shape("its result", backup(node, jnp.zeros(())), ())

    _trace(run)


def try_value_target(target: Any, n: int) -> None:
    _trace(lambda _: _require_shape("its result", target(*jnp.zeros((3, n, _BATCH))), (_BATCH,)))


def as_losses(made: Any) -> list[Loss]:
    """What a factory returned: a `Loss`, a bare function or Flax module, or a list of those."""
    if isinstance(made, list) or type(made) is tuple:
        return [term for item in made for term in as_losses(item)]
    if not isinstance(made, Loss):
        if not callable(made):
            raise UserError(f"expected a muzero.Loss, got {made!r:.60}")
        is_function = hasattr(made, "__name__") and not isinstance(made, nn.Module)
        made = Loss((made.__name__ if is_function else type(made).__name__).lower(), made)
    if not (isinstance(made.name, str) and made.name.replace("-", "_").isidentifier()):
        raise UserError(f"{made.name!r} is no name for a metric. Use muzero.Loss(name, function)")
    return [made._replace(name=made.name.removesuffix("_loss"), weight=float(made.weight))]


def try_loss(learner: Learner, term: Loss) -> None:
    alone = replace(learner, own_losses=(term,))

    def run(key: Any) -> None:
        weights = alone.init(key).weights

        def value(params: Any) -> Any:
            unroll = alone.blank_unroll(weights._replace(params=params), key)
            result = term_value(term, params.get(AUXILIARY, {}), unroll)
            _require_shape(f"the term {term.name!r}", result, ())
            return result

        jax.grad(value)(weights.params)

    _trace(run)
