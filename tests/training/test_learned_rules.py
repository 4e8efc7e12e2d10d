"""Models that learn chance, turns, ends and legal moves."""

import jax
import numpy as np
import pytest

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from tests import toys
from tests.helpers import TINY

SMALL = {
    "collect.envs": 32,
    "learn.batch_size": 128,
    "replay.capacity": 10_000,
    "monitor.times": 0,
    "network.blocks": 0,
}


@pytest.mark.long
def test_muzero_makes_no_mistake_in_a_game_with_extra_turns(tmp_path):
    changes = {"model": "learned", "network.learned_legality": True, "network.value_limit": 2}
    changes |= {"steps": 80_000, "collect.random_moves": 0.3, "network.value_bins": 9}
    muzero.train("pig", tmp_path, env=toys.Boxes(), overrides=SMALL | changes)
    agent = muzero.load(tmp_path, toys.Boxes())
    report = muzero.grade(agent)
    assert (report["positions"], report["mistakes"]) == (127, 0)

    # With two lines left, the whole game has 5 nodes. A model without ends or masks would fill 17.
    episode = agent.task.open()
    episode.reset(0)
    position = [episode.step(line) for line in (0, 1, 2, 4, 5)][-1].position
    tree = agent.watch(position)[1]
    assert (tree.stats.visits > 0).sum() == 5


@pytest.mark.long
def test_stochastic_muzero_learns_the_odds_of_a_coin(tmp_path):
    class Coin(muzero.Env):
        """0.1 for certain, or a toss: 1 next step one time in four, and otherwise −0.2."""

        num_actions, max_steps, deterministic = 2, 2, False

        def reset(self, key):
            return jax.numpy.int32(0)

        def step(self, side, action, key):
            tosses = (side == 0) & (action == 1)
            reward = jax.numpy.array([0.1, 1, -0.2])[side] * ~tosses
            return muzero.Step(
                2 - jax.random.bernoulli(key, 0.25).astype(int), reward, 1.0 * tosses
            )

        def observe(self, side):
            return jax.nn.one_hot(side, 3)

    changes = {"steps": 12_000, "network.chance_codes": 4, "collect.random_moves": 0.5}
    muzero.train("pig", tmp_path, env=Coin, overrides=SMALL | changes | {"network.value_bins": 21})
    agent = muzero.load(tmp_path, Coin)
    state, _ = agent.dynamics(agent.represent(np.eye(3)[[0] * 2000]), [1] * 2000)
    values = agent.predict(state)[1]
    assert np.mean(values > 0.8) == pytest.approx(0.25, abs=0.05) and np.mean(values < 0) > 0.68
    report = muzero.diagnose(agent, tmp_path / "report", episodes=2, most_simulations=1)
    assert [row["truth"] for row in report["swaps"]] == ["none", "all"]


def test_what_does_not_fit_is_refused():
    for changes, complaint in (
        ({"search.backend": "mctx"}, "need backend = 'native'"),
        ({"model": "simulator", "network.value_prefix": True}, "a key of a learned model"),
        ({"env": "pendulum", "network.learned_legality": True}, "and discrete actions"),
    ):
        with pytest.raises(muzero.UserError, match=complaint):
            make_trainer(load_config("pig", TINY | changes))
