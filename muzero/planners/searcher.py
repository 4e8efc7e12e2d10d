"""The search that `SearchSettings` describe, on any dynamics."""

import copy
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from muzero.core import turns
from muzero.core.distributions import Distribution
from muzero.core.types import Identity, Leaf, SearchModel
from muzero.dynamics.sampled import DEFAULT_SAMPLES, Drawn, Sampling, in_slot
from muzero.planners.contract import Plan, PlanningModel
from muzero.planners.settings import SearchSettings
from muzero.search import loop
from muzero.search.backup import Backup, mean
from muzero.search.rules import qscale
from muzero.search.rules.gumbel import Gumbel
from muzero.search.rules.puct import Puct
from muzero.search.rules.rule import Rule
from muzero.search.tree import ROOT, Tree, mask_logits


def prior_of(root: Leaf) -> Any:
    return None if root.logits is None else jax.nn.softmax(mask_logits(root.logits, root.legal))


@dataclass(frozen=True)
class Searcher:
    settings: SearchSettings
    distribution: Distribution
    value_limit: float
    own_rule: Rule | None = None
    backup: Backup = mean
    best_return: float = math.inf
    identity: Identity | None = field(default=None, compare=False)  # in graph search
    films: bool = False
    trees: int = 1  # for each position
    stops_anywhere = False  # or only after all of its `simulations`

    def __hash__(self) -> int:
        # jit needs a hash, and a user's part may have none.
        return hash(self.settings)

    @property
    def sampling(self) -> Sampling | None:
        s = self.settings
        if not s.samples and self.distribution.actions.num_discrete:
            return None
        count = s.samples or DEFAULT_SAMPLES
        return Sampling(self.distribution, count, s.sample_temperature, s.correction, s.with_mode)

    @property
    def chooses_moves(self) -> bool:
        """Whether the rule's own move is played in training, and not one drawn by visits."""
        if self.own_rule is None:
            return self.settings.rule == "gumbel"
        return type(self.own_rule).decide is not Rule.decide

    @property
    def completed_q(self) -> qscale.QScale:
        s = self.settings
        return partial(
            qscale.completed,
            value_scale=s.c_scale,
            maxvisit_init=s.c_visit,
            rescale_values=s.rescale_q,
        )

    def _rule(self, training: Any) -> Rule:
        if self.own_rule is not None:
            rule = copy.copy(self.own_rule)
            object.__setattr__(rule, "training", training)  # It may be a frozen dataclass.
            return rule
        s, noise = self.settings, 1.0 * training
        if s.rule == "gumbel":
            return Gumbel(s.considered, noise, self.completed_q)
        scales: dict[str, qscale.QScale] = {
            "siblings": qscale.by_siblings,
            "limits": partial(
                qscale.by_bounds, min_value=-self.value_limit, max_value=self.value_limit
            ),
            "tree": qscale.by_tree,
        }
        fraction = (
            0.0 if training is False else s.dirichlet_fraction and noise * s.dirichlet_fraction
        )
        alpha = s.dirichlet_alpha if training is not False and s.dirichlet_fraction else 1.0
        return Puct(s.c_init, s.c_base, fraction, alpha, 0.0, scales[s.q_range])

    def __call__(self, key: Array, leaf: Leaf, model: PlanningModel) -> Plan:
        root = self.root(key, leaf)
        found, tree = self.search(key, root, model.step, model.training, model.progress)
        return self.as_plan(root, found, tree)

    def as_plan(self, root: Leaf, found: loop.Result, tree: Tree | None) -> Plan:
        candidates = root.state.actions if isinstance(root.state, Drawn) else None
        move = (in_slot(root.state, found.action), found.weights, self.value(found), candidates)
        plan = Plan(*move, found.visits, found.q, prior_of(root), found.proved, found.solved, tree)
        if root.value.ndim == 1:
            return plan
        values = root.value if found.returns is None else self.values(found)
        return plan._replace(value=values[:, 0], values=values)

    def values(self, found: loop.Result) -> Array:
        """[B, P] By seat: those to report."""
        return found.averaged(found.returns)

    def value(self, found: loop.Result) -> Array:
        """[B] The value to report."""
        if (self.settings.rule, self.settings.backup) != ("gumbel", "mean"):
            return found.value
        # Halving spends most simulations on moves that it drops, so their mean is far too low.
        is_exact = False if found.solved is None else found.solved
        return jnp.where(is_exact, found.value, found.policy_value)

    def root(self, key: Array, leaf: Leaf) -> Leaf:
        """A leaf as search sees it. `sampled.in_slot` gives the action behind a result's slot."""
        if self.settings.rule != "none":
            return self.sampling.slots(key, leaf) if self.sampling else leaf
        if self.distribution.actions.num_discrete:
            return leaf
        only = self.distribution.mode(self.distribution.masked(leaf.logits, leaf.legal))
        zero = jnp.zeros((len(leaf.value), 1))
        return Leaf(Drawn(leaf.state, only[:, None]), zero, leaf.value, zero == 0)

    def search(
        self, key: Array, root: Leaf, model: SearchModel, training: Any, progress: Any
    ) -> tuple[loop.Result, Tree | None]:
        """Only the native search gives a tree. `training` may be traced, so that one compiled
        program plays both training and evaluation episodes.
        """
        s = self.settings
        if s.rule == "none":
            zeros = jnp.zeros_like(prior := prior_of(root))
            value = turns.movers(root.value)
            return loop.Result(prior.argmax(-1), prior, value, zeros.astype(int), zeros), None
        if self.own_rule is not None and not isinstance(training, bool):
            # A user's rule is promised a plain bool.
            either = (partial(self.search, key, root, model, t, progress) for t in (True, False))
            return lax.cond(training, *either)
        rule = self._rule(training)
        if self.sampling:
            model = self.sampling.wrap(model)
        if s.backend == "mctx":
            # Importing mctx takes a second, which the default backend need not pay.
            from muzero.search.mctx import backend

            assert isinstance(rule, Puct | Gumbel)
            return backend.search(key, root, model, rule, s.simulations, s.max_depth or None), None
        limits = self._limits(progress)
        return loop.search(key, root, model, rule, s.simulations, limits, self.backup)

    def _limits(self, progress: Any = None) -> loop.Limits:
        s = self.settings
        wait: Any = s.expand_after
        if progress is not None and s.first_expand_after:
            wait = jnp.round(s.first_expand_after + progress * (wait - s.first_expand_after))
        best = self.best_return if s.solver else None
        return loop.Limits(
            s.max_depth or None, wait, best, min(s.leaves, s.simulations), self.identity, self.films
        )

    def plant(self, key: Array, root: Leaf, model: SearchModel, capacity: int) -> Tree:
        """A tree for `resume`, in play."""
        root = self._rule(False).start(key, root, self.settings.simulations)[0]
        return loop.plant(key, root, model, capacity, self._limits())

    def resume(self, key: Array, tree: Tree, row: Array, model: SearchModel, rounds: Any) -> Plan:
        """Search on, from the first free `row`. It stops early after `rounds`, if that is given."""
        model = self.sampling.wrap(model) if self.sampling else model
        parts = (model, self._rule(False), self.settings.simulations, self._limits(), self.backup)
        found, tree = loop.resume(key, tree, row, *parts, rounds=rounds)
        return self.as_plan(jax.tree.map(lambda x: x[ROOT], tree.leaf), found, tree)
