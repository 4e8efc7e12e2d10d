import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from tests.helpers import TINY


class Fading(muzero.Model):
    """It remembers a count, a sum in which older observations fade, and a GRU's state."""

    def setup(self):
        self.cell, self.change = nn.GRUCell(4), nn.Dense(4)

    def first_memory(self, batch):
        return {
            "count": jnp.zeros(batch),
            "sum": jnp.zeros((batch, 2)),
            "gru": jnp.zeros((batch, 4)),
        }

    def remember(self, memory, seen):
        learned = self.cell(memory["gru"], seen)[0]
        return {"count": memory["count"] + 1, "sum": memory["sum"] / 2 + seen, "gru": learned}

    def represent(self, memory):
        return memory

    def dynamics(self, state, action):
        return state | {"gru": state["gru"] + self.change(action)}, state["gru"]

    def predict(self, state):
        return state["gru"]


def test_a_memory_goes_over_the_window_of_its_own_episode_and_is_learned(tmp_path):
    keys = {"network.model": Fading, "network.history": 3, "network.normalize_observations": False}
    first = []
    muzero.train(
        "cartpole",
        tmp_path,
        env="cartpole:velocities=false",
        overrides=TINY | keys | {"learn.weight_decay": 0},
        callbacks=[lambda row: first.append(first or row.agent.weights.params["cell"])],
    )
    agent = muzero.load(tmp_path, parts={"network.model": Fading})
    assert (agent.weights.params["cell"]["in"]["kernel"] != first[0]["in"]["kernel"]).all()
    seen = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    for _ in range(2):
        agent.reset()
        for time, observation in enumerate(seen):
            memory, window = agent.represent(observation).latent, seen[: time + 1][::-1][:3]
            assert memory["count"] == len(window)
            wanted = 0.5 ** np.arange(len(window)) @ window
            assert np.asarray(memory["sum"]) == pytest.approx(wanted, abs=1e-6)
            agent.act(observation)
