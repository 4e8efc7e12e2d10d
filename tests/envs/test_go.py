"""Go and Othello, against OpenSpiel's rules."""

import jax
import numpy as np
import pyspiel
import pytest
from scipy import ndimage

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.envs.names import make_task
from tests.helpers import TINY

GAMES = {
    "go:size=5,komi=0.5": ("go(board_size=5,komi=0.5)", 30),
    "go": ("go(board_size=9,komi=7.5)", 4),
    "othello": ("othello", 8),
}


def names(state):
    return {state.action_to_string(a).split()[-1].lower(): a for a in state.legal_actions()}


def in_atari(position):
    stones = np.asarray(position.observation[..., :2]) > 0
    found, empty = np.zeros(stones.shape[:2], bool), ~stones.any(-1)
    for chains, count in map(ndimage.label, np.moveaxis(stones, 2, 0)):
        for chain in (chains == number + 1 for number in range(count)):
            found |= chain & ((ndimage.binary_dilation(chain) & empty).sum() == 1)
    return found


@pytest.mark.parametrize("name", GAMES)
def test_random_games_have_openspiels_moves_and_results(name):
    task, random, ended = make_task(name), np.random.default_rng(0), 0
    env, actions = task.simulator, {task.action_name(a): a for a in range(task.num_actions)}
    again = jax.jit(lambda observation: env.observe(env.state_from(observation)))
    for _ in range(GAMES[name][1]):
        theirs, episode = pyspiel.load_game(GAMES[name][0]).new_initial_state(), task.open()
        position = episode.reset(0)
        while not theirs.is_terminal():
            moves, mover = names(theirs), theirs.current_player()
            assert set(map(task.action_name, np.flatnonzero(position.legal))) == moves.keys()
            if name != "othello":
                assert (position.observation[..., 5:7].any(-1) == in_atari(position)).all()
            np.testing.assert_array_equal(again(position.observation), position.observation)
            assert (task.legal_from(position.observation) == position.legal).all()
            theirs.apply_action(moves[move := random.choice(sorted(moves))])
            position = (outcome := episode.step(actions[move])).position
            assert theirs.is_terminal() or not outcome.over
        # OpenSpiel's Go also ends, as a draw, where a whole position repeats.
        if name == "othello" or theirs.returns()[0]:
            assert outcome.over and outcome.reward == theirs.returns()[mover]
            ended += 1
    assert ended > GAMES[name][1] / 2


def test_a_ko_may_be_retaken_only_after_another_move():
    ko = "b5 c5 a4 d4 b3 c3 c4 b4"
    with pytest.raises(muzero.UserError, match="'c4' is illegal"):
        muzero.analyze("random", "go:size=5", moves=f"{ko} c4")
    assert muzero.analyze("random", "go:size=5", moves=f"{ko} e1 e2 c4")


def test_the_margin_grades_a_win_and_keeps_its_sign():
    rewards = []
    for komi in (0.5, 8.5, 9.5):
        (episode := make_task(f"go:size=3,komi={komi},margin=0.5").open()).reset(0)
        rewards.append([episode.step(action) for action in (4, 9, 9)][-1].reward)
    assert 1 > rewards[0] > rewards[1] > 0.5 and rewards[2] == pytest.approx(-rewards[1])


@pytest.mark.parametrize("name", ["go:size=5,komi=0.5", "othello"])
def test_a_symmetric_position_has_the_symmetric_moves(name):
    env, random = (task := make_task(name)).simulator, np.random.default_rng(0)
    position = (episode := task.open()).reset(0)
    for _ in range(14):
        position = episode.step(task.actions.any_legal(random, position.legal)).position
    for cells, actions in zip(*env.symmetries(), strict=True):
        image = position.observation.reshape(len(cells), -1)[cells].reshape(task.observation_shape)
        np.testing.assert_array_equal(env.legal(env.state_from(image)), position.legal[actions])


def test_no_encoding_drops_the_planes_of_go():
    def inputs(encoding):
        trainer = make_trainer(load_config("go", TINY | {"network.encoding": encoding}))
        return trainer.policy.network.inputs.blank(1).shape

    assert inputs("mover") == inputs("native")
    with pytest.raises(muzero.UserError, match="shows only its stones"):
        inputs("signs")


def test_one_network_loads_and_trains_on_another_size_of_board(tmp_path):
    keys = TINY | {"network.channels": 4, "network.blocks": 1, "learn.optimizer": "adamw"}
    muzero.train("go", small := tmp_path / "small", env="go:size=3", overrides=keys)
    assert len(muzero.analyze(small, "go:size=5", moves="c3")[0]["moves"]) == 25
    muzero.train("go", tmp_path / "large", env="go:size=4", overrides=keys | {"init": small})
