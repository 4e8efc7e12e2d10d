"""A network plus search: the one policy that both training and evaluation run."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from muzero.errors import require_memory
from muzero.models.learned import learned_model
from muzero.networks.network import Network, Weights
from muzero.search import loop, qscale
from muzero.search.gumbel import Gumbel
from muzero.search.puct import Puct
from muzero.search.rule import Rule
from muzero.search.tree import Tree, mask_logits, tree_bytes
from muzero.settings import AnyCase, Settings, Share
from muzero.types import Leaf, Model, Position


class SearchSettings(Settings):
    rule: Annotated[Literal["gumbel", "puct", "none"], AnyCase] = "gumbel"
    """The selection rule. `none` plays the policy network alone, and cannot be trained with."""
    simulations: int = Field(8, ge=1, le=1_000_000)
    """Simulations per move."""
    backend: Annotated[Literal["native", "mctx"], AnyCase] = "native"
    """Whose search runs."""
    max_depth: int = Field(0, ge=0, le=1_000_000)
    """Deepest node below the root; 0 for no limit."""
    considered: int = Field(16, ge=1, le=1024)
    """Gumbel: root actions that enter sequential halving."""
    c_visit: float = Field(50.0, ge=0)
    """Gumbel: σ(Q) = (c_visit + max N) · c_scale · Q."""
    c_scale: float = Field(0.1, gt=0)
    """Gumbel: see `c_visit`."""
    rescale_q: bool = True
    """Gumbel: stretch each node's Q-values to fill [0, 1] first."""
    c_init: float = Field(1.25, ge=0)
    """PUCT: the weight of the prior is c_init + ln((N + c_base + 1) / c_base)."""
    c_base: float = Field(19652.0, gt=0)
    """PUCT: see `c_init`."""
    dirichlet_alpha: float = Field(0.3, gt=0)
    """PUCT, in training: concentration of the root noise."""
    dirichlet_fraction: Share = 0.25
    """PUCT, in training: share of the root prior that is noise."""
    temperature: float = Field(1.0, ge=0)
    """PUCT, in training: moves are drawn in proportion to visits^(1 / temperature)."""


@dataclass(frozen=True)
class Policy:
    network: Network
    settings: SearchSettings
    discount: float  # γ, negative for two players
    explore: bool = False

    @property
    def rule(self) -> Puct | Gumbel:
        s, noise = self.settings, float(self.explore)
        if s.rule == "puct":
            fraction, temperature = noise * s.dirichlet_fraction, noise * s.temperature
            return Puct(s.c_init, s.c_base, fraction, s.dirichlet_alpha, temperature)
        scale = partial(
            qscale.completed,
            value_scale=s.c_scale,
            maxvisit_init=s.c_visit,
            rescale_values=s.rescale_q,
        )
        return Gumbel(s.considered, noise, scale)

    def root(self, weights: Weights, positions: Position) -> Leaf:
        state = self.network.represent(weights, positions.observation)
        return Leaf(state, *self.network.evaluate(weights, state), positions.legal)

    def model(self, weights: Weights) -> Model:
        def dynamics(state: Array, action: Array) -> tuple[Array, Array]:
            state, reward = self.network.dynamics(weights, state, action)
            return state, self.network.support.decode(reward)

        return learned_model(dynamics, partial(self.network.evaluate, weights), self.discount)

    def search(
        self, weights: Weights, key: Array, positions: Position, rule: Rule | None = None
    ) -> tuple[loop.Result, Tree | None]:
        """Choose a move in each of a batch of positions. Only the native search gives a tree."""
        root, settings = self.root(weights, positions), self.settings
        if settings.rule == "none":
            prior = jax.nn.softmax(mask_logits(root.logits, root.legal))
            zeros = jnp.zeros_like(prior)
            return loop.Result(prior.argmax(-1), prior, root.value, zeros.astype(int), zeros), None
        model, depth = self.model(weights), settings.max_depth or None
        if settings.backend == "mctx":
            # Importing mctx takes a second, which the default backend need not pay.
            from muzero.search import mctx_backend

            return mctx_backend.search(key, root, model, self.rule, settings.simulations, depth), None
        return loop.search(
            key, root, model, rule or self.rule, settings.simulations, loop.Limits(depth)
        )

    def require_memory(self, batch: int) -> None:
        def row(*shape: int, dtype: type = float) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((batch, *shape), jnp.result_type(dtype))

        actions, latent = self.network.num_actions, self.network.settings.latent
        root = Leaf(row(latent), row(actions), row(), row(actions, dtype=bool))  # type: ignore[arg-type]
        needed = 2 * tree_bytes(root, self.settings.simulations + 1)
        require_memory(needed, f"a search from {batch:,} positions", "the number of simulations")
