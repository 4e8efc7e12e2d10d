import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pyspiel
import pytest

import muzero
from muzero.core.env import offers
from muzero.dynamics.rollout import random_rollout
from muzero.envs.names import make_task
from tests import toys

pytestmark = pytest.mark.optimised

KEY = jax.random.key(0)
BOARDS = ["tictactoe", "connect-four", "hex:size=4", "hex:size=3,swap=true"]


def test_cartpole_equals_gymnasiums_step_by_step():
    ours, theirs, random = (
        muzero.make_env("cartpole"),
        gymnasium.make("CartPole-v1"),
        np.random.default_rng(0),
    )
    step = jax.jit(ours.step)
    for seed in range(20):
        state, over = theirs.reset(seed=seed)[0], False
        while not over:
            action = int(random.integers(2))
            state, reward, discount = step(state, action, KEY)
            wanted, wanted_reward, over, _, _ = theirs.step(action)
            np.testing.assert_allclose(state, wanted, atol=2e-4)
            assert (reward, discount == 0) == (wanted_reward, over)
    assert ours.max_steps == theirs.spec.max_episode_steps


def test_pendulum_equals_gymnasiums_step_by_step():
    ours, theirs = muzero.make_env("pendulum"), gymnasium.make("Pendulum-v1")
    muzero.check_env(ours, 1)
    step, random = jax.jit(ours.step), np.random.default_rng(0)
    for seed in range(3):
        observation, over, steps = theirs.reset(seed=seed)[0], False, 0
        while not over:
            # Pushing along the spin reaches the speed limit, and the noise passes the torque's.
            action = np.float32(np.sign(observation[2:]) * seed + random.uniform(-2, 2, 1))
            state, reward, discount = step(ours.state_from(observation), action, KEY)
            observation, wanted, _, over, _ = theirs.step(action)
            np.testing.assert_allclose(
                [*ours.observe(state), reward, discount], [*observation, wanted, 1], atol=1e-4
            )
            steps += 1
        assert steps == ours.max_steps
    starts = jax.vmap(ours.reset)(jax.random.split(KEY, 2000))
    np.testing.assert_allclose([starts.max(0), -starts.min(0)], [[np.pi, 1]] * 2, rtol=0.01)
    assert ours.action_space == theirs.action_space


def test_cartpole_with_other_physics_equals_gymnasiums_from_wide_starts():
    ours = muzero.make_env("cartpole:start=wide,length=1.5,mass=0.4,force=7")
    theirs = gymnasium.make("CartPole-v1").unwrapped
    vars(theirs).update(length=1.5, masspole=0.4, force_mag=7, total_mass=1.4, polemass_length=0.6)
    starts = np.asarray(jax.vmap(ours.reset)(jax.random.split(KEY, 200)))
    np.testing.assert_allclose(np.abs(starts).max(0), [2, 1.5, 0.15, 1.5], rtol=0.05)
    for action, start in enumerate(starts[:2]):
        theirs.state = start
        np.testing.assert_allclose(ours.step(start, action, KEY)[0], theirs.step(action)[0], 1e-4)


def test_cartpole_can_hide_its_velocities():
    env = muzero.make_env("cartpole:velocities=false")
    assert env.observe(jnp.array([1.0, 2, 3, 4])).tolist() == [1, 3]
    assert not offers(env, "state_from")


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("tictactoe", "tic_tac_toe"),
        ("connect-four", "connect_four"),
        *((f"hex:size={n}", f"hex(board_size={n})") for n in (2, 5, 13)),
        ("hex:size=3,swap=true", "hex(board_size=3,swap=true)"),
    ],
)
def test_random_games_agree_with_openspiel(name, peer):
    episode, game, random = (
        make_task(name).open(),
        pyspiel.load_game(peer),
        np.random.default_rng(0),
    )
    for _ in range(15 if "13" in name else 150):
        position, state = episode.reset(0), game.new_initial_state()
        while not state.is_terminal():
            assert np.flatnonzero(position.legal).tolist() == state.legal_actions()
            action, mover = random.choice(state.legal_actions()), state.current_player()
            position, reward, discount, *_ = episode.step(action)
            state.apply_action(action)
            assert (reward, discount) == (state.returns()[mover], 0 if state.is_terminal() else -1)


def levels(env, depth, distinct, width=4096):
    """For each ply: the states reached, with the reward and discount of the last move."""
    states = jax.tree.map(lambda x: np.asarray(x)[None], env.reset(KEY))
    legal, step = jax.jit(jax.vmap(env.legal)), jax.jit(jax.vmap(env.step, (0, 0, None)))

    def in_chunks(function, inputs, *rest):
        count = len(jax.tree.leaves(inputs)[0])
        chunks = [
            jax.tree.map(lambda x, i=i: x[np.arange(i, i + width) % count], inputs)
            for i in range(0, count, width)
        ]
        return jax.tree.map(
            lambda *x: np.concatenate(x)[:count], *(function(*c, *rest) for c in chunks)
        )

    for _ in range(depth):
        rows, actions = np.nonzero(in_chunks(legal, (states,)))
        steps = in_chunks(
            step, (jax.tree.map(lambda x, r=rows: x[r], states), actions.astype(np.int32)), KEY
        )
        if distinct:
            _, first = np.unique(
                np.stack(jax.tree.leaves(steps.state), -1), axis=0, return_index=True
            )
            steps = jax.tree.map(lambda x, f=first: x[f], steps)
        yield steps
        states = jax.tree.map(lambda x, s=steps: x[s.discount != 0], steps.state)


def test_tictactoe_has_the_known_counts():
    env = muzero.make_env("tictactoe")
    games = list(levels(env, 9, distinct=False))
    assert 1 + sum(len(level.reward) for level in games) == 549_946
    assert [sum(level.reward.sum() for level in games[seat::2]) for seat in (0, 1)] == [
        131_184,
        77_904,
    ]
    assert sum((level.discount == 0).sum() for level in games) == 255_168
    assert 1 + sum(len(level.reward) for level in levels(env, 9, distinct=True)) == 5_478


def test_connect_four_has_the_known_counts():
    counts = [len(level.reward) for level in levels(muzero.make_env("connect-four"), 9, True)]
    assert counts == [7, 49, 238, 1120, 4263, 16422, 54859, 184275, 558186]


def test_othello_has_the_known_counts():
    counts = [len(level.reward) for level in levels(muzero.make_env("pgx:othello"), 6, False, 512)]
    assert counts == [4, 12, 56, 244, 1396, 8200]


@pytest.mark.parametrize("name", [*BOARDS, "cartpole", "pgx:tic_tac_toe"])
def test_built_in_environments_keep_the_contract(name):
    muzero.check_env(muzero.make_env(name))


def test_pgx_pays_the_mover_whoever_starts():
    episode = make_task("pgx:tic_tac_toe").open()
    for seed in range(6):
        episode.reset(seed)
        assert [episode.step(a)[1:3] for a in (0, 3, 1, 4, 2)] == [(0, -1)] * 4 + [(1, 0)]


@pytest.mark.parametrize("name", BOARDS)
def test_symmetries_and_state_from_agree_with_play(name):
    task, random = make_task(name), np.random.default_rng(0)
    env, real, mirrored = task.simulator, task.open(), task.open()
    state_from = jax.jit(env.state_from)
    for cells, actions in list(zip(*env.symmetries(), strict=True)) * 8:
        position, image, over = real.reset(0), mirrored.reset(0), False
        while not over:
            seen = np.asarray(position.observation)
            np.testing.assert_array_equal(
                seen.reshape(len(cells), -1)[cells].ravel(), image.observation.ravel()
            )
            np.testing.assert_equal(*jax.device_get((state_from(seen), position.state)))
            np.testing.assert_array_equal(task.legal_from(seen), position.legal)
            action = random.choice(np.flatnonzero(position.legal))
            outcome, other = real.step(action), mirrored.step(actions.tolist().index(action))
            assert outcome[1:] == other[1:]
            position, image, over = outcome.position, other.position, outcome.over


@pytest.mark.parametrize(
    ("name", "moves"),
    [("connect-four", [3, 0, 3]), ("hex:size=4", [6, 0, 9]), ("hex:size=3", [4, 0])],
)
def test_fast_playouts_equal_plain_random_play(name, moves):
    task = make_task(name)
    env, episode, seeds = task.simulator, task.open(), jax.random.bits(KEY, (8000,), jnp.uint32)
    episode.reset(0)
    state = [episode.step(move) for move in moves][-1].position.state
    fast, plain = (
        jax.jit(jax.vmap(lambda s, h=horizon: random_rollout(env, state, s, h, 1.0)))(seeds).mean()
        for horizon in (env.max_steps, env.max_steps - 1)
    )
    assert abs(plain) > 0.1
    assert abs(fast - plain) < 0.05


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"legal": lambda s: jnp.ones(5, bool)}, r"legal\(\) must be bool of shape \[2\]"),
        ({"legal": lambda s: jnp.zeros(2, bool)}, "allows no action"),
        ({"observe": lambda s: jnp.zeros(1) if s > 0 else jnp.ones(1)}, "fails under jax.jit"),
        ({"step": lambda s, a, k: (s, 0.0, 0.0)}, "must return muzero.Step"),
        ({"step": lambda s, a, k: muzero.Step(s + 0.5, 0.0, 0.0)}, "turns the state"),
        ({"step": lambda s, a, k: muzero.Step(s, 0.0, 0.99)}, "discount 0.99"),
        (
            {"step": lambda s, a, k: muzero.Step(s, jax.random.normal(k), 0.0)},
            "deterministic = False",
        ),
        ({"step": lambda s, a, k: muzero.Step(s, 0.0, 0.0)}, "the turn never passes"),
        ({"num_players": 3}, "num_players"),
    ],
)
def test_check_env_names_the_fault(change, complaint):
    env = toys.nim()
    vars(env).update(change)
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.check_env(env)
