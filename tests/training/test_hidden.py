"""Hidden information: NashConv against OpenSpiel's, and that nothing hidden reaches a player."""

import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from open_spiel.python.algorithms import exploitability

import muzero
from examples.card_game import State, Tricks
from muzero.core.types import Position
from muzero.envs.adapters.tabulated import Tabulated, quickest
from muzero.envs.history import History
from muzero.envs.names import make_task
from muzero.evaluation import nash
from muzero.runs.planner_names import make_planner

KUHN, TRICKS = "openspiel:kuhn_poker", "py:examples.card_game:Tricks"
GOOFSPIEL = "openspiel:goofspiel:num_cards=4,imp_info=true,points_order=descending"
SHORT = {"steps": 1280, "collect.envs": 16, "learn.batch_size": 60, "monitor.times": 0}


@pytest.fixture(scope="module")
def kuhn(tmp_path_factory):
    keys = {"steps": 400_000, "collect.envs": 32, "learn.batch_size": 120, "network.width": 32}
    muzero.train(
        "hidden", run := tmp_path_factory.mktemp("kuhn"), overrides=keys | {"monitor.times": 1}
    )
    return run


@pytest.fixture(scope="module")
def tricks(tmp_path_factory):
    muzero.train("hidden", run := tmp_path_factory.mktemp("tricks"), env=TRICKS, overrides=SHORT)
    return run


def test_self_play_nears_the_equilibrium_by_openspiels_own_measure(kuhn):
    policy = muzero.openspiel_policy(muzero.load(kuhn))
    theirs = exploitability.nash_conv(policy.game, policy)
    assert muzero.grade(kuhn)["nash_conv"] == pytest.approx(theirs, abs=1e-5)
    assert theirs < 0.08


@pytest.mark.parametrize(
    ("env", "known"), [(KUHN, 11 / 12), ("pgx:kuhn_poker", 11 / 12), (GOOFSPIEL, 17 / 12)]
)
def test_uniform_play_has_its_known_nash_conv(env, known):
    assert muzero.grade("random", env)["nash_conv"] == pytest.approx(known, abs=0.01)


def test_our_best_responses_agree_with_openspiels_for_three_players():
    task = make_task(f"{KUHN}:players=3")
    # Its only chance is in the deal.
    env = type("Dealt", (Tabulated,), {"deterministic": True})(task.simulator)
    planner = make_planner("random", task)
    planner.policies = lambda positions, seed: (
        np.array([share := (x.observation @ np.arange(len(x.observation)) % 7) / 6, 1 - share])
        for x in positions
    )
    ours, theirs = nash._by_sequences(planner, env, 0), nash.nash_conv(planner, 0)
    assert ours["situations"] == theirs["situations"] == 48
    assert ours["nash_conv"] == pytest.approx(theirs["nash_conv"], abs=0.01)


def test_a_game_in_arrays_gives_the_episodes_that_openspiel_gives():
    slow = make_task("openspiel:leduc_poker").simulator

    def episodes(env):
        def play(key):
            state, total, weight, seen = env.reset(key), 0, 1, 0
            for now, choice in jax.random.split(jax.random.fold_in(key, 99), (8, 2)):
                action = jax.random.categorical(choice, jnp.log(env.legal(state)))
                seen += weight * jnp.append(env.observe(state), env.view(state, 0))
                state, reward, discount = env.step(state, action, now)
                total, weight = total + weight * reward, weight * discount
            return jnp.concatenate([total, total**2, seen])

        return np.asarray(jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 4000)))

    ours, theirs = episodes(quickest(slow)), episodes(slow)
    assert (abs(ours.mean(0) - theirs.mean(0)) <= 5 * theirs.std(0) * (2 / 4000) ** 0.5).all()
    large = make_task("openspiel:oh_hell").simulator
    assert quickest(large) is large and quickest(slow) is not slow


def after(holders, moves):
    episode = make_task(TRICKS).open()
    position = episode.start_from(State(jnp.array(holders), jnp.full(6, -1), jnp.int32(0)))
    for move in moves:
        position = episode.step(move).position
    return position


def test_what_a_player_cannot_see_changes_neither_policy_nor_search_nor_memory(tricks):
    # Seat 0 takes the first trick, and holds card 3. The other two have swapped cards 2 and 4.
    one, other, mine = ([1, 2, a, b, c, 0] for a, b, c in ((1, 0, 2), (2, 0, 1), (0, 1, 2)))
    agent, history = muzero.load(f"{tricks}:rollouts=32"), History(3, make_task(TRICKS).actions)

    def all_of(holders, moves):
        agent.reset()
        decision = agent.plan(position := after(holders, moves))
        found = [decision.moves[name] for name in ("prior", "policy", "q")]
        return np.concatenate([*found, history.recalled(position).observation], None)

    for moves in ([], [5, 0, 1]):
        np.testing.assert_array_equal(all_of(one, moves), all_of(other, moves))
        assert not np.array_equal(all_of(one, moves), all_of(mine, moves), equal_nan=True)


def test_search_in_openspiels_worlds_ignores_the_other_card(kuhn):
    agent, found = muzero.load(f"{kuhn}:rollouts=400"), []
    for deal in ((1, 0), (1, 2)):
        state = muzero.openspiel_policy(agent).game.new_initial_state()
        for action in (*deal, 0, 1):
            state.apply_action(action)
        agent.reset()
        found.append(agent.plan(nash._position(agent, state)).moves["q"])
    np.testing.assert_array_equal(*found)
    # Folding loses 1. Calling with the queen wins 2 or loses 2, in equally many worlds.
    np.testing.assert_allclose(found[0], [-1, 0], atol=0.45)


def test_training_and_play_remember_the_same_own_turns():
    task, random = make_task(TRICKS), np.random.default_rng(0)
    env = (history := History(2, task.actions)).wrap(task.simulator)
    position, state = (episode := task.open()).reset(3), env.reset(jax.random.key(3))
    for _ in range(5):
        action = task.actions.any_legal(random, position.legal)
        position, state = episode.step(action).position, env.step(state, action, None).state
        np.testing.assert_array_equal(history.recalled(position).observation, env.observe(state))
    assert len(position.past) == 1 and Position.of(env, state).others.shape == (2, 45)


def test_a_redeal_that_keeps_a_secret_is_found():
    class Leaky(Tricks):
        def redeal(self, state, key):
            return state

    class Peeking(Tricks):
        def observe(self, state):
            return self.view(state, 0)

    with pytest.raises(muzero.UserError, match="always returns the true state"):
        muzero.check_env(Leaky())
    with pytest.raises(muzero.UserError, match="not the mover's view"):
        muzero.check_env(Peeking())
    assert muzero.check_env(TRICKS)["command"].startswith("muzero train hidden")


def test_a_person_is_shown_only_their_own_hand(tricks):
    said = []

    def first_card(_):
        return said[-1].split("Your hand: ")[1][0]

    result = muzero.play(tricks, second=True, ask=first_card, tell=said.append)
    hands = [line.split("Your hand: ")[1].split() for line in said if "hand" in line]
    assert [len(hand) for hand in hands] == [2, 1] and hands[1] == hands[0][1:]
    assert said.count("The planner moves.") == 4 and f"Your score is {result:g}" in said[-1]


def test_a_move_is_drawn_and_not_the_likeliest(tricks):
    agent, position = muzero.load(tricks), after([0, 0, 1, 1, 2, 2], [])
    assert {agent.act(position.observation, position.legal) for _ in range(30)} == {0, 1}
    assert not muzero.evaluate(f"{tricks}:rollouts=4", episodes=3)["true_state"]


@pytest.mark.parametrize(
    "env", ["pettingzoo:leduc_holdem_v4", "pettingzoo:rps_v2", "pgx:leduc_holdem"]
)
def test_other_adapters_train_with_a_memory_and_cannot_draw_worlds(tmp_path, env):
    keys = SHORT | {"network.history": 2, "network.history_actions": True}
    muzero.train("hidden", tmp_path, env=env, overrides=keys)
    assert np.isfinite(muzero.evaluate(tmp_path, episodes=4)["margin"])
    with pytest.raises(muzero.UserError, match="rollouts cannot go with a history"):
        muzero.load(f"{tmp_path}:rollouts=8")


def test_a_run_resumes_to_the_same_weights(tmp_path, tricks):
    train = partial(muzero.train, "hidden", tmp_path, env=TRICKS, overrides=SHORT)
    train(callbacks=[lambda row: row["env_steps"] == 512])
    whole = json.loads((tricks / "summary.json").read_text())
    assert train(resume=True)["params_sha256"] == whole["params_sha256"]


def test_presets_and_games_that_do_not_suit_each_other_are_refused(tmp_path):
    with pytest.raises(muzero.UserError, match="Use the preset hidden"):
        muzero.train("game", tmp_path, env=KUHN)
    with pytest.raises(muzero.UserError, match="declares none"):
        muzero.train("hidden", tmp_path, env="tictactoe")
    with pytest.raises(muzero.UserError, match="cannot draw worlds"):
        muzero.evaluate("ismcts", "openspiel:liars_dice")
    with pytest.raises(muzero.UserError, match="too many for NashConv"):
        muzero.grade("random", "openspiel:oh_hell")
