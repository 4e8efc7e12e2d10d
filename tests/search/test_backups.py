import re

import jax
import jax.numpy as jnp
import pytest

from muzero.core.types import Edge, Leaf
from muzero.search import backup, loop
from muzero.search.rules.gumbel import Gumbel

ROOTS, SIMULATIONS = 24, 40
BACKUPS = {"max": backup.highest, "fading": backup.fading(jnp.float32(0.9))}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for the CPU")
@pytest.mark.optimised
@pytest.mark.parametrize("actions", [4, 16, 40])
@pytest.mark.parametrize("name", BACKUPS)
def test_a_backup_that_reads_a_nodes_actions_copies_no_tree(name, actions):
    def leaf(state):
        return Leaf(state, state, state.mean(-1), state > -9)

    def model(key, state, action):
        edge = Edge(state[:, 0], jnp.full(ROOTS, 0.9), jnp.zeros(ROOTS, bool))
        return edge, leaf(jnp.sin(state + action[:, None]))

    def search(key, state):
        return loop.search(key, leaf(state), model, Gumbel(), SIMULATIONS, backup=BACKUPS[name])[0]

    text = jax.jit(search).lower(jax.random.key(0), jnp.ones((ROOTS, actions))).compile().as_text()
    assert (shape := f"{SIMULATIONS + 1},{ROOTS},{actions}") in text
    assert not re.findall(rf"\[{shape}\].* copy\(.*while", text)
