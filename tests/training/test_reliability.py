"""How far a learned model is trusted."""

import json

import jax
import jax.numpy as jnp
import pytest

import muzero
from tests.helpers import TINY


class Walk(muzero.Env):
    """Each move pays what a coin shows. The coin is the move itself, or is tossed unseen."""

    num_actions, max_steps = 2, 10

    def __init__(self, is_tossed):
        self.is_tossed, self.deterministic = is_tossed, not is_tossed

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        coin = jax.random.bernoulli(key) if self.is_tossed else action
        return muzero.Step(state, 2.0 * coin - 1, 1.0)

    def observe(self, state):
        return state


@pytest.mark.parametrize(("is_tossed", "wanted"), [(False, 1), (True, 0.5)])
def test_reliability_is_what_the_model_foresees(is_tossed, wanted, tmp_path):
    keys = {"steps": 8000, "discount": 0.5, "collect.random_moves": 0.5, "learn.batch_size": 32}
    keys |= {"network.value_limit": 3, "learn.learning_rate": 0.02, "learn.updates": 5}
    muzero.train("cartpole", tmp_path, env=Walk(is_tossed), overrides=TINY | keys)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["model_reliability"] == pytest.approx(wanted, abs=0.06)


def test_fading_can_be_left_off_in_play_but_not_added(tmp_path):
    muzero.train("cartpole", tmp_path / "with", overrides=TINY)
    muzero.train("cartpole", tmp_path / "plain", overrides=TINY | {"search.fading": False})
    names = (f"{tmp_path}/with:simulations=30,fading={x}" for x in ("true", "false"))
    faded, whole = (muzero.load(name).search([0, 0, 0.1, 0]).q for name in names)
    assert (faded != whole).all()
    with pytest.raises(muzero.UserError, match="trained without search.fading"):
        muzero.load(f"{tmp_path}/plain:fading=true")
    muzero.train("cartpole", tmp_path / "on", overrides=TINY | {"init": f"{tmp_path}/plain"})
