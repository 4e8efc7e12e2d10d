"""The one search loop: descend by a rule, expand by a model, back the value up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.chance import ChanceModel, pick
from muzero.core.kernel import fused, map_lanes, read
from muzero.core.types import Leaf, SearchModel
from muzero.search import film, graph, solver
from muzero.search.backup import Backup, back_up, mean
from muzero.search.rules.rule import Rule
from muzero.search.select import descend
from muzero.search.tree import (
    ROOT,
    Node,
    Tree,
    new_tree,
    store_leaf,
    store_row,
    with_chance,
)
from muzero.search.walk import Limits

NO_LIMITS = Limits()


class Result(NamedTuple):
    """What a search found at each of B roots."""

    action: Array  # [B]
    weights: Array  # [B, A] the improved policy
    value: Array  # [B]
    visits: Array  # [B, A]
    q: Array  # [B, A]
    proved: Any = None  # [B, A] with the solver: where Q is exact
    solved: Any = None  # [B] and where the value is
    returns: Any = None  # [B, A, P] by seat: Q for each player

    @property
    def policy_value(self) -> Array:
        """[B] Q averaged by the improved policy. `value` includes the bad moves that were tried."""
        return self.averaged(self.q)

    def averaged(self, q: Array) -> Array:
        share = turns.for_each(jnp.where(self.visits > 0, self.weights + 1e-12, 0), q)
        return (share * q).sum(1) / share.sum(1)


def search(
    key: Array,
    root: Leaf,
    model: SearchModel,
    rule: Rule,
    simulations: int,
    limits: Limits = NO_LIMITS,
    backup: Backup = mean,
) -> tuple[Result, Tree]:
    """Run `simulations` simulations from each root. Call it under `jax.jit`."""
    noise_key, model_key = jax.random.split(key)
    root, noise = rule.start(noise_key, root, simulations)
    tree = plant(key, root, model, simulations + 1, limits)
    tree = film.filmed(tree, 1, simulations) if limits.films else tree
    tree = simulate(tree, model_key, simulations, model, rule, noise, limits, backup)
    return decide(tree, rule, noise, limits), tree


def resume(
    key: Array,
    tree: Tree,
    first_row: Array,
    model: SearchModel,
    rule: Rule,
    simulations: int,
    limits: Limits = NO_LIMITS,
    backup: Backup = mean,
    rounds: Any = None,
) -> tuple[Result, Tree]:
    """As `search`, on a tree that has nodes in the rows before `first_row`.

    `rounds` may be traced, and cuts it short after so many.
    """
    noise_key, model_key = jax.random.split(key)
    _, noise = rule.start(noise_key, jax.tree.map(lambda x: x[ROOT], tree.leaf), simulations)
    noise = rule.resume(noise, tree.stats.child_visits[ROOT])
    parts = (model, rule, noise, limits, backup)
    tree = simulate(tree, model_key, simulations, *parts, first_row, rounds)
    return decide(tree, rule, noise, limits), tree


def plant(
    key: Array, root: Leaf, model: SearchModel, capacity: int, limits: Limits = NO_LIMITS
) -> Tree:
    """A tree for this model to grow."""
    tree = new_tree(root, capacity)
    if limits.identity:
        return graph.planted(tree, limits.identity(root.state))
    if limits.best_return is not None:
        proved = jnp.zeros(tree.stats.q.shape, bool)
        tree = tree._replace(stats=tree.stats._replace(proved=proved, solved=proved[..., 0]))
    if limits.leaves > 1:
        tree = tree._replace(stats=tree.stats._replace(pending=tree.stats.child_visits * 0))
    if isinstance(model, ChanceModel):
        return with_chance(tree, jax.random.fold_in(key, 2), model.outcomes, model.estimates)
    return tree


def simulate(
    tree: Tree,
    key: Array,
    count: int,
    model: SearchModel,
    rule: Rule,
    noise: Any,
    limits: Limits,
    backup: Backup,
    first_row: Any = 1,
    most_rounds: Any = None,
) -> Tree:
    """`count` simulations: whole rounds of `limits.leaves`, and then one of those left over."""
    rounds, rest = divmod(count, limits.leaves)
    keys = jax.random.split(key, rounds + bool(rest))
    parts = (model, rule, noise, limits, backup)

    def loop(first: int, last: int, *rest: Any) -> Tree:
        return lax.fori_loop(first, last if most_rounds is None else most_rounds, *rest)

    tree = grow(tree, keys[:rounds], *parts, first_row=first_row, loop=loop)
    last, row = limits._replace(leaves=rest), first_row + count - rest
    return grow(tree, keys[rounds:], model, rule, noise, last, backup, first_row=row)


def grow(
    tree: Tree,
    keys: Array,
    model: SearchModel,
    rule: Rule,
    noise: Any,
    limits: Limits = NO_LIMITS,
    backup: Backup = mean,
    *,
    first_row: Any = 1,
    loop: Callable[..., Tree] = lax.fori_loop,
) -> Tree:
    """Run a round of `limits.leaves` simulations per key. Each takes a row, from `first_row` on."""

    def one_round(i: Array, tree: Tree) -> Tree:
        row = jnp.asarray(first_row + i * limits.leaves, jnp.int32)
        tree, walks = (graph.descend if limits.identity else descend)(
            tree, row, model, rule, noise, limits
        )
        parent, action, child, outcome, state = walks
        # This changes nothing, but shows XLA that the writes below follow the descent's reads.
        row = jnp.maximum(row, child[0])
        if isinstance(model, ChanceModel):
            edge, leaf = model.step(read(keys, i), state, action, outcome.draw)
            if model.outcomes:
                # At an action's first visit, the descent could not know the odds yet.
                outcome = outcome._replace(label=map_lanes(pick, edge.odds, outcome.draw))
            tree = tree._replace(outcomes=store_row(tree.outcomes, row, outcome))
        else:
            edge, leaf = model(read(keys, i), state, action)
        is_over = turns.for_each(edge.terminal, leaf.value)
        leaf = leaf._replace(value=jnp.where(is_over, 0, leaf.value).astype(float))
        tree = store_leaf(tree, row, leaf)._replace(
            edge=store_row(tree.edge, row, edge),
            parent=store_row(tree.parent, row, parent),
            action=store_row(tree.action, row, action),
        )
        if limits.identity:
            tree = graph.link(tree, row, child, limits.identity(leaf.state))
            return graph.back_up(tree, row, child, leaf.value, backup)
        child, value = (x.reshape(limits.leaves, -1, *x.shape[1:]) for x in (child, leaf.value))
        return back_up(tree, child, value, backup, limits.best_return)

    def on_film(i: Array, tree: Tree) -> Tree:
        grown = one_round(i, tree._replace(film=None))
        return film.with_frame(tree.film, grown, first_row + (i + 1) * limits.leaves)

    if keys.shape[0] == 0:
        return tree
    # With a model of plain arithmetic, such as a game's rules, the whole search is one kernel.
    return fused(lambda tree: loop(0, keys.shape[0], on_film, tree), tree)


def decide(tree: Tree, rule: Rule, noise: Any, limits: Limits = NO_LIMITS) -> Result:
    """Read the rule's move and policy off the roots."""

    def decide_lane(lane: Array, lane_noise: Any) -> tuple[Array, Array]:
        found = rule.decide(root := Node(tree, lane, ROOT), lane_noise)
        if limits.best_return is None:
            return found
        return solver.respecting_proofs(root, *found, limits.best_return)

    lanes, stats = jnp.arange(tree.parent.shape[1], dtype=jnp.int32), tree.stats
    at_root = (stats.value, stats.child_visits, stats.q, stats.proved, stats.solved, stats.returns)
    return Result(*jax.vmap(decide_lane)(lanes, noise), *jax.tree.map(lambda x: x[ROOT], at_root))
