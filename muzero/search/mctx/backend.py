"""The other bridge: this project's models and rules, searched by mctx."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import mctx
from jax import Array

from muzero.core.types import Leaf, SearchModel
from muzero.search.loop import Result
from muzero.search.rules import qscale
from muzero.search.rules.gumbel import Gumbel
from muzero.search.rules.puct import Puct
from muzero.search.tree import ROOT, mask_logits

NATIVE_SCALES: dict[Any, Callable[..., Array]] = {
    mctx.qtransform_by_min_max: qscale.by_bounds,
    mctx.qtransform_by_parent_and_siblings: qscale.by_siblings,
    mctx.qtransform_completed_by_mix_value: qscale.completed,
}


def search(
    key: Array,
    root: Leaf,
    model: SearchModel,
    rule: Puct | Gumbel,
    simulations: int,
    max_depth: int | None = None,
) -> Result:
    """As `loop.search`. mctx goes on below terminals, where a discount of 0 hides what it finds."""

    def recurrent_fn(_: Any, key: Array, action: Array, state: Any) -> tuple[Any, Any]:
        edge, leaf = model(key, state, action)
        step = mctx.RecurrentFnOutput(  # type: ignore[call-arg]
            reward=edge.reward,
            discount=edge.discount,
            prior_logits=mask_logits(leaf.logits, leaf.legal),
            value=jnp.where(edge.terminal, 0, leaf.value),
        )
        return step, leaf.state

    policy: Any
    if isinstance(rule, Gumbel):
        policy = functools.partial(
            mctx.gumbel_muzero_policy,
            max_num_considered_actions=rule.considered,
            gumbel_scale=rule.gumbel_scale,
        )
    else:
        policy = functools.partial(
            mctx.muzero_policy,
            dirichlet_fraction=rule.dirichlet_fraction,
            dirichlet_alpha=rule.dirichlet_alpha,
            pb_c_init=rule.c_init,
            pb_c_base=rule.c_base,
            temperature=rule.temperature,
        )
    scale = functools.partial(rule.scale)
    theirs = next(name for name, ours in NATIVE_SCALES.items() if ours is scale.func)
    start = mctx.RootFnOutput(  # type: ignore[call-arg]
        prior_logits=mask_logits(root.logits, root.legal), value=root.value, embedding=root.state
    )
    qtransform = functools.partial(theirs, **scale.keywords)
    out = policy(
        None, key, start, recurrent_fn, simulations, ~root.legal, max_depth, qtransform=qtransform
    )
    summary = out.search_tree.summary()
    visits = out.search_tree.children_visits[:, ROOT]
    return Result(out.action, out.action_weights, summary.value, visits, summary.qvalues)
