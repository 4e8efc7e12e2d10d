"""2048 against pgx's, whose actions have the same order."""

import jax
import jax.numpy as jnp
import numpy as np
import pgx
import pytest
from PIL import Image

import muzero

pytestmark = pytest.mark.optimised

ENV = muzero.make_env("2048")
KEY = jax.random.key(0)


def outcomes(board, action):
    steps = jax.vmap(lambda i: ENV.step_with_outcome(board, action, i))(jnp.arange(32))
    return ENV.outcome_probabilities(board, action), steps, ENV.legal(board)


def test_every_move_of_pgxs_games_is_one_of_ours_and_tiles_appear_alike():
    game, random = pgx.make("2048"), np.random.default_rng(0)
    start, step, ours = jax.jit(game.init), jax.jit(game.step), jax.jit(outcomes)
    seen, expected, keys = np.zeros(32), np.zeros(32), iter(jax.random.split(KEY, 5000))
    for _ in range(20):
        state = start(next(keys))
        while not state.terminated:
            board, legal = state.observation.argmax(-1).ravel(), state.legal_action_mask
            action = random.choice(np.flatnonzero(legal))
            odds, steps, allowed = jax.device_get(ours(board, action))
            state = step(state, action, next(keys))
            same = (steps.state == np.argmax(state.observation, -1).ravel()).all(1) & (odds > 0)
            (outcome,) = np.flatnonzero(same)
            assert (allowed == legal).all() and steps.reward[outcome] == state.rewards[0]
            assert (steps.discount[outcome] == 0) == state.terminated
            seen, expected = seen + same, expected + odds
    assert seen.sum() > 1500 and (np.abs(seen - expected) < 4 * np.sqrt(expected)).all()


def test_its_own_step_keeps_to_its_outcomes_and_its_symmetries_hold():
    muzero.check_env(ENV, episodes=2)
    board = jnp.array(np.random.default_rng(0).integers(0, 3, 16), jnp.int32)
    slid = jax.jit(lambda board, action: outcomes(board, action)[1].state.min(0))
    for cells, actions in zip(*ENV.symmetries(), strict=True):
        for action in range(4):
            empty = slid(board[cells], action) <= 1
            np.testing.assert_array_equal(empty, (slid(board, actions[action]) <= 1)[cells])


def test_it_can_be_played_alone_and_filmed(tmp_path):
    answers, said = iter(["left", "up", "quit"]), []
    assert muzero.play("random", "2048", ask=lambda _: next(answers), tell=said.append) is None
    assert sum(line.startswith("The planner would play") for line in said) >= 2
    for env in ("2048", "pig:goal=10"):
        muzero.evaluate("random", env, episodes=1, gif=tmp_path / "a.gif")
        assert Image.open(tmp_path / "a.gif").n_frames > 3
