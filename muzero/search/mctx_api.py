"""mctx's three policies on the in-house search: `from muzero.search import mctx_api as mctx`.

Arguments and results are mctx's. The rest of `mctx.__all__` is passed through unchanged.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mctx
from jax import Array, lax
from mctx import GumbelMuZeroExtraData, PolicyOutput, RootFnOutput, Tree

from muzero.core.types import Edge, Leaf
from muzero.search import loop
from muzero.search import tree as native
from muzero.search.mctx.backend import NATIVE_SCALES
from muzero.search.mctx.stochastic import Actions, Alternating, alternating
from muzero.search.rules import qscale
from muzero.search.rules.gumbel import Gumbel
from muzero.search.rules.puct import Puct
from muzero.search.rules.rule import Rule

__all__ = list(mctx.__all__)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(mctx, name)


def muzero_policy(
    params: Any,
    rng_key: Array,
    root: RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: int | None = None,
    loop_fn: Callable[..., Any] = lax.fori_loop,
    *,
    qtransform: Callable[..., Any] = mctx.qtransform_by_parent_and_siblings,
    dirichlet_fraction: Any = 0.25,
    dirichlet_alpha: Any = 0.3,
    pb_c_init: Any = 1.25,
    pb_c_base: Any = 19652,
    temperature: Any = 1.0,
) -> PolicyOutput:
    """PUCT search, as `mctx.muzero_policy`."""
    scale = _scale(qtransform, None)
    rule = Puct(pb_c_init, pb_c_base, dirichlet_fraction, dirichlet_alpha, temperature, scale)
    # mctx adds noise to all actions and masks afterwards.
    leaf, noise = rule.start(rng_key, _root_leaf(root), num_simulations)
    leaf = _restrict(leaf, invalid_actions)
    keys = _model_keys(jax.random.split(rng_key, 3)[2], num_simulations)
    return _run(params, keys, root, leaf, recurrent_fn, rule, noise, max_depth, loop_fn, None)


def gumbel_muzero_policy(
    params: Any,
    rng_key: Array,
    root: RootFnOutput,
    recurrent_fn: mctx.RecurrentFn,
    num_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: int | None = None,
    loop_fn: Callable[..., Any] = lax.fori_loop,
    *,
    qtransform: Callable[..., Any] = mctx.qtransform_completed_by_mix_value,
    max_num_considered_actions: int = 16,
    gumbel_scale: Any = 1.0,
) -> PolicyOutput:
    """Gumbel search, as `mctx.gumbel_muzero_policy`."""
    leaf = _restrict(_root_leaf(root), invalid_actions)
    leaf, noise = Gumbel(max_num_considered_actions, gumbel_scale).start(
        rng_key, leaf, num_simulations
    )
    gumbel = noise.gumbel.astype(leaf.logits.dtype)
    extra = GumbelMuZeroExtraData(root_gumbel=gumbel)  # type: ignore[call-arg]
    rule = Gumbel(max_num_considered_actions, gumbel_scale, _scale(qtransform, extra))
    keys = _model_keys(jax.random.split(rng_key)[0], num_simulations)
    return _run(params, keys, root, leaf, recurrent_fn, rule, noise, max_depth, loop_fn, extra)


def stochastic_muzero_policy(
    params: Any,
    rng_key: Array,
    root: RootFnOutput,
    decision_recurrent_fn: Callable[..., Any],
    chance_recurrent_fn: Callable[..., Any],
    num_simulations: int,
    invalid_actions: Array | None = None,
    max_depth: int | None = None,
    loop_fn: Callable[..., Any] = lax.fori_loop,
    *,
    qtransform: Callable[..., Any] = mctx.qtransform_by_parent_and_siblings,
    dirichlet_fraction: Any = 0.25,
    dirichlet_alpha: Any = 0.3,
    pb_c_init: Any = 1.25,
    pb_c_base: Any = 19652,
    temperature: Any = 1.0,
) -> PolicyOutput:
    """PUCT search with chance nodes, as `mctx.stochastic_muzero_policy`."""
    scale = _scale(qtransform, None)
    puct = Puct(pb_c_init, pb_c_base, dirichlet_fraction, dirichlet_alpha, temperature, scale)
    leaf, noise = puct.start(rng_key, _root_leaf(root), num_simulations)
    rule = Alternating(puct, leaf.logits.shape[1])
    leaf, recurrent_fn = alternating(
        params,
        rng_key,
        _restrict(leaf, invalid_actions),
        decision_recurrent_fn,
        chance_recurrent_fn,
    )
    keys = _model_keys(jax.random.split(rng_key, 3)[2], num_simulations)
    found = _run(params, keys, root, leaf, recurrent_fn, rule, noise, max_depth, loop_fn, None)
    return dataclasses.replace(found, search_tree=_first_slots(found.search_tree, rule.actions))


def _first_slots(tree: Tree, count: int) -> Tree:
    names = [name for name in vars(tree) if name.startswith(("children_", "root_invalid"))]
    return dataclasses.replace(tree, **{name: getattr(tree, name)[..., :count] for name in names})


def _leaf(state: Any, logits: Any, value: Any) -> Leaf:
    logits, value = jnp.asarray(logits), jnp.asarray(value)
    if logits.ndim != 2 or value.shape != logits.shape[:1]:
        raise ValueError(
            f"expected prior_logits [B, A] and value [B], got {logits.shape} and {value.shape}"
        )
    return Leaf(jax.tree.map(jnp.asarray, state), logits, value, jnp.ones(logits.shape, bool))


def _root_leaf(root: RootFnOutput) -> Leaf:
    return _leaf(root.embedding, root.prior_logits, root.value)


def _restrict(root: Leaf, invalid_actions: Array | None) -> Leaf:
    if invalid_actions is None:
        return root
    if invalid_actions.shape != root.logits.shape:
        raise ValueError(f"invalid_actions is {invalid_actions.shape}, not {root.logits.shape}")
    logits = root.logits - root.logits.max(-1, keepdims=True)
    return root._replace(logits=logits, legal=jnp.asarray(invalid_actions) == 0)


def _model_keys(key: Array, simulations: int) -> Array:
    """The keys that mctx hands to `recurrent_fn`, so that a random model makes the same draws."""

    def advance(key: Array, _: None) -> tuple[Array, Array]:
        parts = jax.random.split(key, 3)
        return parts[0], parts[2]

    return lax.scan(advance, key, length=simulations)[1]


def _scale(qtransform: Callable[..., Any], extra: Any) -> qscale.QScale:
    function, options = qtransform, {}
    if isinstance(qtransform, functools.partial) and not qtransform.args:
        function, options = qtransform.func, qtransform.keywords
    for theirs, ours in NATIVE_SCALES.items():
        if function is theirs:
            return functools.partial(ours, **options)

    # Any other function may read the whole tree, so it is given one.
    def on_whole_tree(node: native.Node) -> Array:
        batch = _export(node.tree, extra)
        if isinstance(node, Actions):
            batch = _first_slots(batch, node.count)
        return qtransform(jax.tree.map(lambda x: x[node.lane], batch), jnp.asarray(node.index))

    return on_whole_tree


def _run(
    params: Any,
    keys: Array,
    root: RootFnOutput,
    leaf: Leaf,
    recurrent_fn: mctx.RecurrentFn,
    rule: Rule,
    noise: Any,
    max_depth: int | None,
    loop_fn: Callable[..., Any],
    extra: Any,
) -> PolicyOutput:
    def model(key: Array, state: Any, action: Array) -> tuple[Edge, Leaf]:
        step, state = recurrent_fn(params, key, action, state)
        for name in ("reward", "discount", "value"):
            if (shape := jnp.shape(getattr(step, name))) != action.shape:
                raise ValueError(f"recurrent_fn's {name} is {shape}, not {action.shape}")
        # mctx knows no terminals: its tree goes on below a discount of 0.
        never = jnp.zeros(action.shape, bool)
        edge = Edge(jnp.asarray(step.reward), jnp.asarray(step.discount), never)
        return edge, _leaf(state, step.prior_logits, step.value)

    tree = native.new_tree(leaf, keys.shape[0] + 1)
    tree = loop.grow(tree, keys, model, rule, noise, loop.Limits(max_depth), loop=loop_fn)
    result = loop.decide(tree, rule, noise)
    dtype, of_logits = root.value.dtype, jnp.result_type(root.prior_logits)
    return PolicyOutput(  # type: ignore[call-arg]
        action=result.action,
        action_weights=result.weights.astype(dtype),
        search_tree=_export(tree, extra, dtype, of_logits),
    )


def _export(tree: native.Tree, extra: Any, dtype: Any = float, of_logits: Any = float) -> Tree:
    """The same tree in mctx's layout: batch first, with each edge's data on its parent."""
    stats = tree.stats
    used = stats.visits > 0
    lanes = jnp.arange(used.shape[1])[:, None]

    def nodes(x: Array, blank: int = 0) -> Array:
        if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            keep = used.reshape(used.shape + (1,) * (x.ndim - 2))
            x = jnp.where(keep, x, jnp.asarray(blank, x.dtype))
        return x.swapaxes(0, 1)

    def of_children(x: Array) -> Array:
        found = x[jnp.maximum(stats.children, 0), lanes]
        return jnp.where(stats.children == native.NO_NODE, 0, found).swapaxes(0, 1).astype(dtype)

    return Tree(  # type: ignore[call-arg]
        node_visits=nodes(stats.visits),
        raw_values=nodes(tree.leaf.value).astype(dtype),
        node_values=nodes(stats.value).astype(dtype),
        parents=nodes(tree.parent, Tree.NO_PARENT),
        action_from_parent=nodes(tree.action, Tree.NO_PARENT),
        children_index=stats.children.swapaxes(0, 1),
        children_prior_logits=nodes(
            jnp.maximum(tree.leaf.logits, float(jnp.finfo(of_logits).min))
        ).astype(of_logits),
        children_visits=stats.child_visits.swapaxes(0, 1),
        children_rewards=of_children(tree.edge.reward),
        children_discounts=of_children(tree.edge.discount),
        children_values=of_children(stats.value),
        embeddings=jax.tree.map(nodes, tree.leaf.state),
        root_invalid_actions=(~tree.leaf.legal[native.ROOT]).astype(dtype),
        extra_data=extra,
    )
