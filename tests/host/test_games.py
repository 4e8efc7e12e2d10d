"""OpenSpiel's and PettingZoo's games, against those libraries' own answers."""

import sys

import jax
import numpy as np
import pyspiel
import pytest

import muzero
from muzero.config.loading import load_config
from muzero.envs.adapters.openspiel import OpenSpielEnv, openspiel_env
from muzero.envs.adapters.pettingzoo import classic_games
from muzero.envs.host import cloned
from muzero.envs.names import make_task
from muzero.runs.planner_names import make_planner

TINY = {
    "steps": 256,
    "collect": {"envs": 8},
    "replay": {"warmup": 0, "capacity": 400},
    "network": {"width": 8, "blocks": 0},
    "learn": {"updates": 1, "batch_size": 8, "optimizer": "adamw"},
    "search": {"simulations": 2},
    "monitor": {"times": 1, "games": 2},
}

# Less those that are written in Python, which are registered only once they are imported.
GAMES = [x for x in pyspiel.registered_games() if not x.short_name.startswith(("python", "chat"))]


def is_true_of(kind, reason):
    if "needs parameters" in reason:
        return not kind.default_loadable
    if "cannot load" in reason:
        with pytest.raises((RuntimeError, LookupError)):
            pyspiel.load_game(kind.short_name)
        return True
    game = pyspiel.load_game(kind.short_name)
    kind = game.get_type()
    facts = {
        "mean-field": kind.dynamics == kind.Dynamics.MEAN_FIELD,
        "number its actions": not game.num_distinct_actions(),
        "random numbers": kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC,
        "no observation tensor": not kind.provides_observation_tensor,
    }
    return [holds for words, holds in facts.items() if words in reason] == [True]


@pytest.mark.long
def test_every_openspiel_game_plays_or_is_refused_with_a_true_reason():
    played = []
    for kind in GAMES:
        try:
            make_task(name := f"openspiel:{kind.short_name}")
        except muzero.UserError as error:
            assert is_true_of(kind, str(error)), error
            continue
        result = muzero.evaluate("random", name, episodes=1)["mean_return"]
        game = pyspiel.load_game(kind.short_name)
        assert game.min_utility() <= result <= game.max_utility() or kind.short_name == "2048"
        played.append(kind.short_name)
    assert (len(played), len(GAMES)) == (97, 126), "docs/games.md has these"


@pytest.mark.parametrize("game", classic_games())
def test_every_classic_pettingzoo_game_plays(game):
    env = f"pettingzoo:{game}" + ":board_size=7" * game.startswith("go_")
    assert np.isfinite(muzero.evaluate("random", env, episodes=1)["mean_return"])
    is_open = game.startswith(("chess", "connect_four", "go_", "tictactoe"))
    assert make_task(env).hidden_information != is_open


def test_mancala_follows_openspiel_even_when_its_states_are_dropped(monkeypatch):
    monkeypatch.setattr(cloned, "_KEPT", 0)
    task, random = make_task("openspiel:mancala"), np.random.default_rng(0)
    episode, state, discounts = task.open(), pyspiel.load_game("mancala").new_initial_state(), []
    position = episode.reset(0)
    while not state.is_terminal():
        mover = state.current_player()
        assert np.flatnonzero(position.legal).tolist() == sorted(state.legal_actions())
        np.testing.assert_allclose(position.observation, [*state.observation_tensor(), mover])
        task.simulator._recent.clear()
        task.simulator._older.clear()
        state.apply_action(action := random.choice(state.legal_actions()))
        position, reward, discount, *_ = episode.step(action)
        again = state.current_player() == mover
        assert discount == (0 if state.is_terminal() else 1 if again else -1)
        assert reward == state.returns()[mover]
        discounts.append(discount)
    assert set(discounts) == {-1, 0, 1}


def test_exact_search_on_openspiel_agrees_with_the_built_in_games():
    for theirs, ours in (("0 4 8", "a1 b2 c3"), ("0 1 4", "a1 b1 b2")):
        found = muzero.analyze("alphabeta", "openspiel:tic_tac_toe", moves=theirs)[0]
        assert found["value"] == muzero.analyze("alphabeta", "tictactoe", moves=ours)[0]["value"]
    graded = muzero.grade("alphabeta", "openspiel:nim:pile_sizes=1;2;2")
    assert graded["mistakes"] == 0 and muzero.grade("random", graded["env"])["mistakes"] > 0


def test_listed_and_sampled_chance_give_the_value_of_a_roll():
    # To 2 points, a roll wins but for a 1, which passes the turn: V = 5/6 − V/6.
    game = "openspiel:pig:winscore=2,horizon=40"
    assert muzero.analyze("expectimax", game, moves="")[0]["value"] == pytest.approx(5 / 7, 1e-4)
    for env in (game, f"{game},outcomes=false"):
        found = muzero.analyze("uct:simulations=400", env, moves="")[0]
        assert (found["move"], found["value"]) == ("0", pytest.approx(5 / 7, abs=0.15))


def test_a_lane_may_start_from_the_state_that_another_is_reaching():
    env, key = make_task("openspiel:tic_tac_toe").simulator, jax.random.key(0)
    later = env.step(start := env.reset(key), 4, key).state
    states = jax.tree.map(lambda *x: np.stack(x), start, later)
    reached = jax.vmap(env.step, (0, 0, None))(states, np.array([4, 0]), key).state
    assert np.argwhere(~reached.legal).tolist() == [[0, 4], [1, 0], [1, 4]]


def test_one_call_steps_and_plays_out_as_openspiel_does():
    env = make_task("openspiel:tic_tac_toe").simulator
    step, key, state = jax.jit(env.step), jax.random.key(0), env.reset(jax.random.key(0))
    for action in (0, 1, 2, 3, 4, 5, 7):
        state = step(state, action, key).state
    states = cloned.Playouts(env).root(jax.tree.map(lambda x: np.stack([x, x]), state))
    edge, leaf = jax.jit(cloned.Playouts(env).model)(key, states, np.array([6, 8]))
    # Whichever corner O takes, X wins with the other.
    assert [x.tolist() for x in (edge.reward, edge.discount, leaf.value)] == [
        [0, 0],
        [-1, -1],
        [1, 1],
    ]
    assert np.argwhere(leaf.legal).tolist() == [[0, 8], [1, 6]]


@pytest.mark.parametrize("pays_at_end", [True, False])
def test_a_stream_of_playouts_has_the_odds_of_random_play(pays_at_end):
    def exact(state):
        if state.is_terminal():
            return np.array(state.returns())
        return np.mean([exact(state.child(action)) for action in state.legal_actions()], 0)

    (live := OpenSpielEnv(pyspiel.load_game("tic_tac_toe"))).reset(0)
    live.pays_at_end = pays_at_end
    for action in (4, 1, 0):
        live.step(action)
        first, again, other = (
            [play(live) for _ in range(2000)] for play in map(live.playouts, (0, 0, 1))
        )
        assert first == again != other
        assert np.mean(first) == pytest.approx(exact(live.state)[live.player], abs=0.07)


def test_uct_on_an_openspiel_game_repeats_with_its_seed():
    planner = make_planner("uct:simulations=100", task := make_task("openspiel:connect_four"))

    def values(seed):
        planner.reset(seed)
        return planner.plan(task.open().reset(0)).moves["q"].tolist()

    assert values(0) == values(0) != values(1)


def test_clones_and_playouts_leave_the_original_alone():
    (live := OpenSpielEnv(pyspiel.load_game("connect_four"))).reset(0)
    live.clone().step(3)
    assert {live.playout(seed) for seed in range(20)} >= {-1, 1}
    assert live.state.history() == []


def test_openspiels_bot_and_uct_beat_random_play():
    for planner in ("mctsbot:simulations=200", "uct:simulations=200"):
        assert muzero.evaluate(planner, "openspiel:connect_four", episodes=6)["wins"] == 6
    with pytest.raises(muzero.UserError, match="plays OpenSpiel's games"):
        muzero.evaluate("mctsbot", "tictactoe")


def test_pettingzoo_rewards_go_to_the_mover_and_a_person_can_play():
    episode = make_task("pettingzoo:connect_four_v3").open()
    episode.reset(0)
    found = [episode.step(column)[1:3] for column in (0, 1, 0, 1, 0, 1, 0)]
    assert found == [(0, -1)] * 6 + [(1, 0)]
    told, answers = [], iter(["9", "4", "quit"])
    muzero.play("random", "pettingzoo:tictactoe_v3", ask=lambda _: next(answers), tell=told.append)
    assert "Try again" in "".join(told) and "   3  .  o  ." in "".join(told)


def test_the_game_preset_plans_on_the_simulator_where_there_is_one():
    assert load_config("game", {"env": "openspiel:mancala"}).model == "simulator"
    for change in ({"env": "pettingzoo:tictactoe_v3"}, {"model": "learned"}):
        config = load_config("game", change | {"network.width": 7})
        assert (config.model, config.network.learned_discount) == ("learned", True)
        assert config.network.width == 7
    with pytest.raises(muzero.UserError, match="unknown condition 'imag'"):
        load_config({"preset": "game", "when": {"imag": {"steps": 1}}})


def test_the_gym_preset_holds_random_moves_unless_actions_are_continuous():
    held = [load_config("gym", {"env": x}).collect.random_hold for x in ("cartpole", "pendulum")]
    assert held == [32, 1]


@pytest.mark.long
def test_alphazero_on_openspiel_resumes_to_the_same_weights(tmp_path):
    config = {"preset": "game", "env": "openspiel:mancala", **TINY}
    whole = muzero.train(config, tmp_path / "whole")
    muzero.train(config, tmp_path / "cut", callbacks=[lambda row: row["env_steps"] >= 128])
    make_task("openspiel:mancala").simulator._recent.clear()
    resumed = muzero.train(config, tmp_path / "cut", resume=True)
    assert resumed["params_sha256"] == whole["params_sha256"]


@pytest.mark.long
def test_muzero_trains_on_pettingzoo_and_takes_its_observations(tmp_path):
    muzero.train({"preset": "game", "env": "pettingzoo:tictactoe_v3", **TINY}, tmp_path)
    agent, seen = muzero.load(tmp_path), np.zeros((3, 3, 2), np.int8)
    for only in (2, 7):
        assert agent.act({"observation": seen, "action_mask": np.eye(9)[only]}) == only
    assert len(muzero.compare(None, [tmp_path, "random"], episodes=2)) == 2
    assert len(muzero.analyze(tmp_path, moves="0 4")[0]["moves"]) == 7


def test_refusals_name_the_reason(monkeypatch):
    for env, reason in (
        ("openspiel:mfg_garnet", "mean-field"),
        ("openspiel:breakthrough:rowz=6", "rowz"),
        ("openspiel:mancalla", "Did you mean 'mancala'"),
        ("openspiel:mancala:max_steps=0", "max_steps"),
    ):
        with pytest.raises(muzero.UserError, match=reason):
            make_task(env)
    with pytest.raises(muzero.UserError, match="cannot be copied"):
        muzero.evaluate("uct", "gym:LunarLander-v3")
    with pytest.raises(muzero.UserError, match="no board in text"):
        muzero.play("random", "pgx:gardner_chess")
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    with pytest.raises(muzero.UserError, match=r"pip install 'muzero\[openspiel\]'"):
        openspiel_env("mancala", {})


def test_simultaneous_moves_hide_something_only_from_other_players():
    assert make_task("openspiel:matrix_rps").hidden_information
    assert not make_task("openspiel:pathfinding").simulator.hides_state
