"""Games in which each player has a value: against exact max^n, and through each adapter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.core import turns
from muzero.core.types import Leaf
from muzero.dynamics.simulator import simulator_model
from muzero.search import loop
from muzero.search.rules.puct import Puct
from muzero.search.rules.ucb import Ucb
from muzero.training.acting.actors import EVALUATION
from muzero.training.replay.ring import Record
from muzero.training.targets.returns import lambda_return, value_targets
from tests.helpers import TINY

WIDE, DEEP = 3, 3
INNER = (WIDE**DEEP - 1) // (WIDE - 1)
THREE = "py:experiments.three_in_a_row:ThreeInARow"


class Trees(muzero.Env):
    """Seeded trees with any mover at each node, and rewards for all at each move."""

    num_actions, num_players, max_steps = WIDE, 3, DEEP

    def __init__(self, count=12):
        random = np.random.default_rng(0)
        self.movers = random.integers(3, size=(count, WIDE * INNER + 1))
        self.rewards = random.random((count, WIDE * INNER + 1, 3)).astype(np.float32)
        # A near tie for the mover may be a large difference for the others, so there are none.
        for tree, node in reversed(list(np.ndindex(count, INNER))):
            best = self.exact(tree, node)[:, mover := self.movers[tree, node]].argmax()
            self.rewards[tree, WIDE * node + 1 + best, mover] += 0.2

    def exact(self, tree, node=0):
        """[A, P] max^n, by seat."""
        children = WIDE * node + 1 + np.arange(WIDE)
        q = self.rewards[tree, children].copy()
        for action, child in enumerate(children[children < INNER]):
            later = self.exact(tree, child)
            q[action] += later[later[:, self.movers[tree, child]].argmax()]
        return q

    def reset(self, key):
        return jax.random.randint(key, (), 0, len(self.movers)), jnp.int32(0)

    def step(self, state, action, key):
        state = state[0], WIDE * state[1] + 1 + action
        return muzero.Step(state, jnp.asarray(self.rewards)[state], 1.0 * (state[1] < INNER))

    def mover(self, state):
        return jnp.asarray(self.movers)[state]

    def observe(self, state):
        return jax.nn.one_hot(state[1], WIDE * INNER + 1)


@pytest.mark.parametrize("rule", [Ucb(c=1.0, normalize=False), Puct()])
def test_search_finds_max_n_on_generated_trees(rule):
    """PUCT trusts its values, so it gets those of the leaves. UCB1 gets none."""
    env = Trees()
    count, known = len(env.movers), np.zeros(env.rewards.shape)
    for tree, node in np.ndindex(count, INNER):
        q = np.roll(env.exact(tree, node), -env.movers[tree, node], 1)
        known[tree, node] = q[q[:, 0].argmax()]

    def evaluate(seeds, states, terminal):
        return jnp.zeros((count, WIDE)), jnp.asarray(known)[states] * isinstance(rule, Puct)

    states, model = (jnp.arange(count), jnp.zeros(count, int)), simulator_model(env, evaluate)
    root = Leaf(states, *evaluate(None, states, None), jnp.ones((count, WIDE), bool))
    found = jax.jit(lambda key: loop.search(key, root, model, rule, 50_000))(jax.random.key(0))[0]
    np.testing.assert_allclose(
        found.returns[np.arange(count), found.action], known[:, 0], atol=0.05
    )


@pytest.mark.parametrize("options", ["", ",trees=2", ",leaves=4"])
def test_uct_finds_max_n_and_reports_each_value(options):
    env = Trees(1)
    found = muzero.analyze(f"uct:simulations=20000,c=0.5{options}", env, moves="")[0]
    exact = np.roll(env.exact(0), -env.movers[0, 0], 1)
    best = exact[:, 0].argmax()
    assert int(found["move"]) == best
    np.testing.assert_allclose(found["values"], exact[best], atol=0.1)


def test_each_players_target_is_the_sum_of_that_seats_rewards():
    random, (rows, n) = np.random.default_rng(0), (6, 3)
    seats, by_seat = random.integers(3, size=(rows + 1, 4)), random.random((2, rows, 4, 3))
    rewards, values = (turns.rotated(jnp.asarray(x), -seats[:-1]) for x in by_seat)
    no, passes = np.zeros((rows, 4), bool), np.diff(seats, axis=0) % 3
    steps = Record(*[None] * 3, rewards, 1.0 + no, no, None, values, no, values, passes=passes)
    found = turns.rotated(value_targets(lambda_return, steps, values, 1.0, n), seats[: rows - n])
    wanted = [by_seat[0, t : t + n].sum(0) + by_seat[1, t + n] for t in range(rows - n)]
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


class Gifts(AECEnv):
    """Three players each choose once: 1 for themselves, or 2 for the next player."""

    metadata, possible_agents = {"name": "gifts"}, ["a", "b", "c"]

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list("abc"), 0, "a"
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations, self.truncations = (dict.fromkeys("abc", False) for _ in range(2))
        self.infos = {agent: {} for agent in "abc"}

    def step(self, action):
        self.rewards = dict.fromkeys("abc", 0) | {"abc"[(self.moves + action) % 3]: 1 + action}
        self.moves += 1
        self.agent_selection = "abc"[self.moves % 3]
        self.terminations = dict.fromkeys("abc", self.moves == 3)
        self._accumulate_rewards()


def test_the_roots_own_value_is_a_target_for_each_player():
    def stored(kind):
        keys = TINY | {"env": Trees, "targets.search_value": kind, "collect.simulations": 24}
        trainer = make_trainer(load_config("game", keys | {"search.oracle": True}))
        state, key = trainer.start(), np.zeros(2, np.uint32)
        found = trainer.collector.collect(state.learner.weights, state.episodes, key, EVALUATION)
        return found[1].records.value

    # The root's mean includes the worse moves that were tried, and an untrained value of 0.
    root, policy = stored("root"), stored("policy")
    assert root.shape[-1] == 3 and (root > 0).all() and (root < policy)[..., 0].mean() > 0.9


def test_uct_on_copies_plays_for_itself_from_every_seat():
    found = muzero.analyze("uct:simulations=300,c=0.3", Gifts, moves="0")[0]
    assert (found["move"], found["values"]) == ("0", pytest.approx([1, 1, 0], abs=0.15))
    played = muzero.evaluate("uct", Gifts, opponent="uct", episodes=3)
    assert (played["returns"], played["margin"]) == ([1, 1, 1], 0)


@pytest.mark.parametrize("model", ["learned", "simulator"])
def test_self_play_learns_a_value_for_each_player(tmp_path, model):
    keys = {"steps": 3000, "collect.envs": 10, "collect.steps": 5, "learn.updates": 10}
    keys |= {"model": model, "network.width": 32, "learn.batch_size": 32, "replay.capacity": 500}
    keys |= {"collect.random_opening": 0, "learn.optimizer": "adamw", "learn.learning_rate": 0.02}
    muzero.train("game", tmp_path, env=Gifts, overrides=TINY | keys)
    for moves, values in (("", [1, 1, 1]), ("1", [1, 1, 0]), ("0 0", [1, 0, 0])):
        found = muzero.analyze(f"{tmp_path}:simulations=32", Gifts, moves=moves)[0]
        assert (found["move"], found["values"]) == ("0", pytest.approx(values, abs=0.35))


def test_uct_takes_more_than_its_share_of_an_openspiel_dice_game():
    env = "openspiel:pig:players=3,winscore=12"
    found = muzero.evaluate("uct:simulations=30", env, episodes=45)
    assert found["margin_interval"][0] > 0 and found["wins"] > 15


def test_a_round_robin_of_three_seats_is_fair_to_equal_players():
    rows = muzero.compare(THREE, ["uct:simulations=60", "random", "random:"], episodes=60)
    assert rows[0]["elo"] > 100 + max(rows[1]["elo"], rows[2]["elo"])
    assert abs(rows[1]["elo"] - rows[2]["elo"]) < 100


@pytest.mark.parametrize(
    "planner", ["alphabeta", "expectimax", "uct:solver=true", "uct:graph=true"]
)
def test_exact_search_says_why_it_refuses(planner):
    with pytest.raises(muzero.UserError, match=r"value of their own\. Use plain uct"):
        muzero.evaluate(planner, THREE)
    with pytest.raises(muzero.UserError, match=r"hidden information.*preset hidden"):
        muzero.evaluate(planner, "openspiel:kuhn_poker")


def test_parts_that_know_one_value_are_refused(tmp_path):
    for key, value in (("search.solver", True), ("model", "stochastic"), ("replay.priority", 1)):
        with pytest.raises(muzero.UserError, match=f"{key} = .*value of their own"):
            muzero.train("game", tmp_path, env=THREE, overrides={key: value})


def test_a_game_that_pays_one_number_to_three_players_is_told_so():
    class OneNumber(Trees):
        def step(self, *given):
            return super().step(*given)._replace(reward=1.0)

    with pytest.raises(muzero.UserError, match=r"reward must be a number of shape \[3\]"):
        muzero.check_env(OneNumber())
