"""Pairs of search options on small random decision processes, against their exact values."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.envs.names import make_task
from muzero.runs.planner_names import make_planner

STATES, ACTIONS = 7, 3
OPTIONS = {
    "solver": "solver=true",
    "leaves": "leaves=4",
    "reuse": "reuse=true",
    # So long that the clock never decides how the search is cut up, and with it the keys.
    "seconds": "seconds=1e6",
    "samples": "samples=24",
    "graph": "graph=true",
    "chance": "",
    "backup": "",
}


class Drawn(muzero.Env):
    """The tables are part of the state, so one compiled search serves every process."""

    num_actions, num_players, max_steps = ACTIONS, 2, 50

    def __init__(self, is_random):
        self.deterministic = not is_random

    def reset(self, key):
        return jnp.int32(0), jax.tree.map(jnp.asarray, tables(0, False))

    def step(self, state, action, key):
        at, table = state
        side = 0 if self.deterministic else jax.random.randint(key, (), 0, 2)
        to, reward, discount = (table[x][at, action, side] for x in ("to", "reward", "discount"))
        return muzero.Step((to, table), reward, discount)

    def legal(self, state):
        return state[1]["legal"][state[0]]

    def observe(self, state):
        return jnp.zeros(1)

    def key(self, state):
        return jnp.full(2, state[0], jnp.uint32)


def tables(seed, repeats):
    """With masks, extra turns, one player or two, and gains or costs of any size."""
    random, shape = np.random.default_rng(seed), (STATES, ACTIONS, 2)
    to = np.arange(STATES)[:, None, None] + random.integers(2, 5, shape)
    turns = random.choice([1, -1] if seed % 2 else [1], shape)
    legal = (random.random(shape[:2]) < 0.7) | (np.arange(ACTIONS) == 0)
    reward = (random.random(shape) - seed % 3 / 2) * 10.0 ** random.integers(-3, 4)
    discount = np.where(to < STATES, turns, 0)
    to = np.where(repeats & (random.random(shape) < 0.4), random.integers(0, STATES, shape), to)
    return {
        "to": np.int32(to.clip(0, STATES - 1)),
        "reward": np.float32(reward),
        "discount": np.float32(discount),
        "legal": legal,
    }


def exact_q(table, is_random, gamma=1.0):
    value = np.zeros(STATES)
    for _ in range(300):
        q = table["reward"] + gamma * table["discount"] * value[table["to"]]
        q = np.where(table["legal"], q.mean(-1) if is_random else q[..., 0], -np.inf)
        value = q.max(-1)
    return q


@functools.cache
def task(is_random):
    from muzero.envs.jax_task import JaxTask

    return JaxTask("drawn", Drawn(is_random))


def position(table, at=0):
    state = (jnp.int32(at), jax.tree.map(jnp.asarray, table))
    return task(False).compiled_position(state)


def backed_up_by_max(is_random, options, gamma=1.0):
    """A trained agent's search, on the simulator, with a network that knows nothing."""
    from muzero.assembly.policy import make_policy
    from muzero.config.loading import load_config
    from muzero.runs.agents import with_options

    size = {"network.width": 2, "network.value_limit": 1000}
    config = load_config({"env": "tictactoe", "model": "simulator", "discount": gamma} | size)
    search = {"rule": "puct", "backup": "max", "simulations": 1500, "c_init": 30} | options
    policy = make_policy(with_options(config, search), task(is_random))
    return muzero.Agent(task(is_random), policy, policy.network.init(jax.random.key(0)))


@pytest.fixture(autouse=True)
def no_survey(monkeypatch):
    monkeypatch.setattr("muzero.envs.simulators.needs_survey", lambda task: False)


REFUSED = {
    *(("solver", x) for x in ("samples", "graph", "chance")),
    *(("leaves", x) for x in ("samples", "graph", "chance")),
    *(("samples", "graph"), ("graph", "chance")),
}


@pytest.mark.parametrize("pair", list(itertools.combinations(OPTIONS, 2)), ids="+".join)
@pytest.mark.long
def test_a_pair_agrees_with_the_exact_values_or_is_refused(pair):
    is_random = "chance" in pair
    options = dict(OPTIONS[x].split("=") for x in pair if OPTIONS[x])

    def make():
        if "backup" in pair:
            return backed_up_by_max(
                is_random, options | {"seconds": 0.01} if "seconds" in pair else options
            )
        text = ",".join(f"{k}={v}" for k, v in ({"reuse": "false"} | options).items())
        # Walks that share a new leaf can give a good move several bad returns, and UCB1 is then
        # slow to try it again.
        simulations = 20_000 if "leaves" in pair else 5000
        return make_planner(f"uct:simulations={simulations},{text}", task(is_random))

    if pair in REFUSED:
        with pytest.raises(muzero.UserError, match="solver|leaves|graph"):
            make()
        return
    planner = make()
    for seed in range(12):
        planner.reset(seed)
        q, at = exact_q(table := tables(seed, False), is_random), 0
        spread = float(np.abs(table["reward"]).max())
        # The second move is searched on what is left of the first one's tree.
        for _ in range(2):
            decision = planner.plan(position(table, at))
            is_exact = decision.extra.get("exact") or ("backup" in pair and not is_random)
            tolerance = spread * (1e-4 if is_exact else 0.2)
            action = decision.action
            if pair == ("samples", "backup"):
                # With so large a c_init, the visits follow how often each move was drawn.
                action = decision.drawn[np.nanargmax(decision.moves["q"])]
            assert q[at, action] >= q[at].max() - tolerance, seed
            assert decision.value == pytest.approx(q[at].max(), abs=tolerance), seed
            if not table["discount"][at, decision.action, 0]:
                break
            at = table["to"][at, decision.action, 0]


def test_graph_search_gives_exact_values_where_states_repeat():
    planner = backed_up_by_max(False, {"graph": True}, gamma=0.8)
    for seed in range(24):
        q = exact_q(table := tables(seed, True), False, 0.8)[0]
        found = planner.plan(position(table))
        assert found.value == pytest.approx(
            q.max(), abs=0.01 * float(np.abs(table["reward"]).max())
        ), seed


def test_a_cycle_that_costs_nothing_is_a_draw():
    table = tables(0, False) | {"legal": np.ones((STATES, ACTIONS), bool)}
    table["reward"][:], table["discount"][:] = -1, 0
    table["to"][:2, 0], table["reward"][:2, 0], table["discount"][:2, 0] = [[1], [0]], 0, -1
    assert make_planner("uct:graph=true", task(False)).plan(position(table)).action == 0
    found = backed_up_by_max(False, {"graph": True}).plan(position(table))
    assert (found.action, found.value) == (0, pytest.approx(0, abs=0.05))


class Lottery(muzero.Env):
    """Move 1 pays 2 · odds one time in `odds`, and never the same twice. Move 0 pays 1."""

    num_actions, max_steps, deterministic = 2, 1, False

    def __init__(self, odds):
        self.odds = odds

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        draw = jax.random.uniform(key)
        prize = 2.0 * self.odds * (draw < 1 / self.odds) + draw - 0.5
        return muzero.Step(state, jnp.where(action == 0, 1, prize), 0.0)

    def observe(self, state):
        return state


@pytest.mark.parametrize("odds", [5, 40])
def test_outcomes_that_never_repeat_all_count(odds):
    for seed in range(3):
        found = muzero.analyze("uct:simulations=8000", Lottery(odds), moves="", seed=seed)[0]
        assert found["value"] == pytest.approx(2, abs=0.06 * odds**0.5)


class Costs(muzero.Env):
    """Move 0 ends at a cost of 2. The others lead through nine steps that each cost 1."""

    num_actions, max_steps, best_return = 3, 20, 0.0

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, at, action, key):
        leaves = (at[0] == 0) & (action == 0)
        return muzero.Step(at + 1, -1.0 - leaves, 1.0 - (leaves | (at[0] >= 8)))

    def observe(self, at):
        return at


def test_the_solver_keeps_the_cheapest_move_where_all_have_costs():
    (found,) = muzero.analyze("uct:simulations=100,solver=true", Costs(), moves="")
    assert (found["move"], found["moves"][0]["proved"]) == ("0", "cost")


def test_a_reused_tree_never_plays_a_masked_move():
    agent, task = (
        muzero.load("pretrained/connect-four:reuse=true,simulations=8"),
        make_task("connect-four"),
    )
    seen = np.zeros(task.observation_shape)
    best = agent.search(seen).action
    assert agent.act(seen, np.arange(7) != best) != best
