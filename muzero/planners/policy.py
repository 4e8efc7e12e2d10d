"""A network plus search: the one policy that both training and evaluation run."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from muzero.errors import require_memory
from muzero.models.learned import learned_model
from muzero.models.rollout import policy_rollout
from muzero.models.simulator import simulator_model
from muzero.networks.network import Latent, Network, Weights
from muzero.search import loop, qscale
from muzero.search.gumbel import Gumbel
from muzero.search.puct import Puct
from muzero.search.tree import Tree, mask_logits, tree_bytes
from muzero.settings import AnyCase, Settings, Share
from muzero.types import Env, Leaf, Model, Position


class SearchSettings(Settings):
    rule: Annotated[Literal["gumbel", "puct", "none"], AnyCase] = "gumbel"
    """The selection rule. `none` plays the policy network alone, and cannot be trained with."""
    simulations: int = Field(default=8, ge=1, le=1_000_000)
    """Simulations per move."""
    backend: Annotated[Literal["native", "mctx"], AnyCase] = "native"
    """Whose search runs."""
    max_depth: int = Field(default=0, ge=0, le=1_000_000)
    """Deepest node below the root; 0 for no limit."""
    prior_temperature: float = Field(default=1.0, gt=0)
    """The policy's logits are divided by this inside the search."""
    considered: int = Field(default=16, ge=1, le=1024)
    """Gumbel: root actions that enter sequential halving."""
    c_visit: float = Field(default=50.0, ge=0)
    """Gumbel: σ(Q) = (c_visit + max N) · c_scale · Q."""
    c_scale: float = Field(default=0.1, gt=0)
    """Gumbel: see `c_visit`."""
    rescale_q: bool = True
    """Gumbel: stretch each node's Q-values to fill [0, 1] first."""
    c_init: float = Field(default=1.25, ge=0)
    """PUCT: the weight of the prior is c_init + ln((N + c_base + 1) / c_base)."""
    c_base: float = Field(default=19652.0, gt=0)
    """PUCT: see `c_init`."""
    q_range: Annotated[Literal["siblings", "limits"], AnyCase] = "siblings"
    """PUCT: Q is scaled to [0, 1] by the values at the node, or by ±network.value_limit."""
    dirichlet_alpha: float = Field(default=0.3, gt=0)
    """PUCT, in training: concentration of the root noise."""
    dirichlet_fraction: Share = 0.25
    """PUCT, in training: share of the root prior that is noise."""
    rollout_weight: Share = 0.0
    """λ: a leaf is worth (1 − λ) · value + λ · a rollout by the policy. Needs the simulator."""
    expand_after: int = Field(default=1, ge=1, le=1_000_000)
    """Visits that a leaf needs before it is expanded."""
    first_expand_after: int = Field(default=0, ge=0, le=1_000_000)
    """If not 0, training starts from this and moves linearly to `expand_after`."""
    prior: Annotated[Literal["supervised", "reinforced"], AnyCase] = "supervised"
    """AlphaGo: which policy gives the priors and plays the rollouts."""


@dataclass(frozen=True)
class Policy:
    network: Network
    settings: SearchSettings
    discount: float  # γ, negative for two players
    simulator: Env | None = None  # what search plans with; None for the learned model
    explore: bool = False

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
    def rule(self) -> Puct | Gumbel:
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

    def _evaluate(self, weights: Weights, state: Latent) -> tuple[Array, Array]:
        logits, value = self.network.evaluate(weights, state)
        return logits / self.settings.prior_temperature, value

    def _assess(self, weights: Weights, observation: Array) -> tuple[Array, Array]:
        logits, value = self.network.assess(weights, observation)
        if weights.kept:
            logits = self._logits(weights, observation)
        return logits / self.settings.prior_temperature, value

    def root(self, weights: Weights, positions: Position) -> Leaf:
        if self.simulator is not None:
            return Leaf(
                positions.state, *self._assess(weights, positions.observation), positions.legal
            )
        state = self.network.represent(weights, positions.observation)
        return Leaf(state, *self._evaluate(weights, state), positions.legal)

    def model(self, weights: Weights) -> Model:
        if self.simulator is not None:
            return self._simulator_model(self.simulator, weights)

        def dynamics(state: Latent, action: Array) -> tuple[Latent, Array]:
            state, reward = self.network.dynamics(weights, state, action)
            return state, self.network.support.decode(reward)

        return learned_model(dynamics, partial(self._evaluate, weights), self.discount)

    def _simulator_model(self, env: Env, weights: Weights) -> Model:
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
        if s.backend == "mctx":
            # Importing mctx takes a second, which the default backend need not pay.
            from muzero.search import mctx_backend

            return mctx_backend.search(key, root, model, self.rule, s.simulations, depth), None
        wait: Any = s.expand_after
        if s.first_expand_after and progress is not None:
            wait = jnp.round(s.first_expand_after + progress * (wait - s.first_expand_after))
        return loop.search(key, root, model, self.rule, s.simulations, loop.Limits(depth, wait))

    def require_memory(self, batch: int) -> None:
        def one_root() -> Leaf:
            state, row = (
                jnp.zeros(self.network.settings.latent),
                jnp.zeros(self.network.num_actions),
            )
            if self.simulator is not None:
                state = self.simulator.reset(jax.random.key(0))
            return jax.tree.map(lambda x: jnp.asarray(x)[None], Leaf(state, row, row[0], row > 0))

        needed = 2 * batch * tree_bytes(jax.eval_shape(one_root), self.settings.simulations + 1)
        require_memory(needed, f"a search from {batch:,} positions", "the number of simulations")
