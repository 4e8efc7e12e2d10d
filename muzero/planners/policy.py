"""A network plus search: the one policy that both training and evaluation run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from muzero.core.errors import require_memory
from muzero.core.types import Env, Leaf, Position, SearchModel
from muzero.envs.history import History
from muzero.models.learned import learned_model
from muzero.models.rollout import policy_rollout
from muzero.models.sampled import DEFAULT_SAMPLES, Drawn, Sampling
from muzero.models.simulator import simulator_model
from muzero.networks.functions import Latent
from muzero.networks.network import Network, Weights
from muzero.planners.settings import SearchSettings
from muzero.search import loop, qscale
from muzero.search.gumbel import Gumbel
from muzero.search.puct import Puct
from muzero.search.rule import Rule
from muzero.search.tree import Tree, mask_logits, tree_bytes


@dataclass(frozen=True)
class Policy:
    network: Network
    settings: SearchSettings
    discount: float  # γ, negative for two players
    simulator: Env | None = None  # what search plans with; None for the learned model
    explore: bool = False
    history: History = History()  # noqa: RUF009 (it is frozen)
    make_rule: Callable[[SearchSettings], Rule] | None = None  # a user's own

    @property
    def needs_state(self) -> bool:
        return self.simulator is not None

    @property
    def sampling(self) -> Sampling | None:
        s = self.settings
        if not s.samples and self.network.actions.listed:
            return None
        count = s.samples or DEFAULT_SAMPLES
        return Sampling(self.network.distribution, count, s.sample_temperature, s.correction)

    @property
    def completed_q(self) -> qscale.QScale:
        s = self.settings
        return partial(
            qscale.completed,
            value_scale=s.c_scale,
            maxvisit_init=s.c_visit,
            rescale_values=s.rescale_q,
        )

    @property
    def rule(self) -> Rule:
        if self.make_rule:
            return self.make_rule(self.settings)
        s, noise, limit = self.settings, float(self.explore), self.network.settings.value_limit
        if s.rule != "puct":
            return Gumbel(s.considered, noise, self.completed_q)
        scale: qscale.QScale = qscale.by_siblings
        if s.q_range == "limits":
            scale = partial(qscale.by_bounds, min_value=-limit, max_value=limit)
        return Puct(s.c_init, s.c_base, noise * s.dirichlet_fraction, s.dirichlet_alpha, 0.0, scale)

    def _logits(self, weights: Weights, observation: Array) -> Array:
        chosen = weights.of(self.settings.prior) if weights.kept else weights
        return self.network.assess(chosen, observation)[0]

    def _prior(self, outputs: Array) -> Array:
        return self.network.distribution.tempered(outputs, self.settings.prior_temperature)

    def _evaluate(self, weights: Weights, state: Latent) -> tuple[Array, Array]:
        logits, value = self.network.evaluate(weights, state)
        return self._prior(logits), value

    def _assess(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        logits, value = self.network.assess(weights, observation)
        if weights.kept:
            logits = self._logits(weights, observation)
        return self._prior(logits), value

    def leaf(self, weights: Weights, positions: Position) -> Leaf:
        """What the network says of real positions."""
        if self.simulator is not None:
            return Leaf(
                positions.state, *self._assess(weights, positions.observation), positions.legal
            )
        state = self.network.represent(weights, positions.observation)
        return Leaf(state, *self._evaluate(weights, state), positions.legal)

    def root(self, key: Array, leaf: Leaf) -> Leaf:
        """A leaf as search sees it. `sampled.in_slot` gives the action behind a result's slot."""
        if self.settings.rule != "none":
            return self.sampling.slots(key, leaf) if self.sampling else leaf
        if self.network.actions.listed:
            return leaf
        only, zero = self.network.distribution.mode(leaf.logits), jnp.zeros((len(leaf.value), 1))
        return Leaf(Drawn(leaf.state, only[:, None]), zero, leaf.value, zero == 0)

    def model(self, weights: Weights) -> SearchModel:
        if self.simulator is not None:
            return self._simulator_model(self.simulator, weights)
        weights = self.network.prepare(weights)
        return learned_model(
            partial(self.network.imagine, weights), partial(self._evaluate, weights), self.discount
        )

    def _simulator_model(self, env: Env, weights: Weights) -> SearchModel:
        gamma, mix = abs(self.discount), self.settings.rollout_weight

        def observe(states: Any) -> Array:
            return jax.vmap(env.observe)(states).astype(jnp.float32)

        def evaluate(seeds: Array, states: Any, terminal: Array) -> tuple[Array, Array]:
            logits, value = self._assess(weights, observe(states))
            if mix:
                outcome = policy_rollout(
                    env, lambda s: self._logits(weights, observe(s)), seeds, states, terminal, gamma
                )
                value = (1 - mix) * value + mix * outcome
            return logits, value

        return simulator_model(env, evaluate, gamma)

    def search(
        self, weights: Weights, key: Array, root: Leaf, progress: Any = None
    ) -> tuple[loop.Result, Tree | None]:
        """Choose a move at each root. `progress` goes from 0 to 1 over a training run.

        Only the native search gives a tree.
        """
        s = self.settings
        if s.rule == "none":
            prior = jax.nn.softmax(mask_logits(root.logits, root.legal))
            zeros = jnp.zeros_like(prior)
            return loop.Result(prior.argmax(-1), prior, root.value, zeros.astype(int), zeros), None
        model, depth = self.model(weights), s.max_depth or None
        if self.sampling:
            model = self.sampling.wrap(model)
        if s.backend == "mctx":
            # Importing mctx takes a second, which the default backend need not pay.
            from muzero.search import mctx_backend

            rule = self.rule
            assert isinstance(rule, Puct | Gumbel)
            return mctx_backend.search(key, root, model, rule, s.simulations, depth), None
        wait: Any = s.expand_after
        if s.first_expand_after and progress is not None:
            wait = jnp.round(s.first_expand_after + progress * (wait - s.first_expand_after))
        return loop.search(key, root, model, self.rule, s.simulations, loop.Limits(depth, wait))

    def require_memory(self, batch: int) -> None:
        def one_root() -> Leaf:
            state, row = (
                jnp.zeros(self.network.state_size),
                jnp.zeros(self.sampling.count if self.sampling else self.network.actions.listed),
            )
            if self.simulator is not None:
                state = self.simulator.reset(jax.random.key(0))
            return jax.tree.map(lambda x: jnp.asarray(x)[None], Leaf(state, row, row[0], row > 0))

        needed = 2 * batch * tree_bytes(jax.eval_shape(one_root), self.settings.simulations + 1)
        require_memory(needed, f"a search from {batch:,} positions", "the number of simulations")
