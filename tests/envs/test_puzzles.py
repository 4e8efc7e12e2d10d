import jax
import numpy as np
import pytest

import muzero
from muzero.envs.builtin.puzzles import cube
from muzero.envs.builtin.puzzles.puzzle import TooLarge
from muzero.envs.builtin.puzzles.sokoban import Sokoban

pytestmark = pytest.mark.optimised

KEYS = jax.random.split(jax.random.key(0), 64)
CORRIDOR = "#######\n#@ $ .#\n#######\n"


def test_the_cube_has_the_known_number_of_states_at_each_distance():
    known = [1, 6, 27, 120, 534, 2256, 8969, 33058, 114149, 360508, 930588, 1350852, 782536, 90280]
    assert np.bincount(cube.distances().ravel()).tolist() == [*known, 276]


@pytest.mark.parametrize("name", ["cube", "slide", "sokoban"])
def test_a_scrambled_puzzle_is_solved_by_astar_in_the_fewest_moves(name):
    env = muzero.make_env(f"{name}:scramble=4")
    states = jax.device_get(jax.jit(jax.vmap(env.reset))(KEYS))
    assert all(1 <= env.shortest(jax.tree.map(lambda x: x[i], states)) <= 4 for i in range(64))  # noqa: B023
    found = muzero.grade("astar:nodes=2000", f"{name}:scramble=4", episodes=8)
    assert (found["solved"], found["excess_moves"]) == (1, 0)


def test_sokobans_symmetries_commute_with_its_moves_and_its_test_rooms_are_apart():
    env = muzero.make_env("sokoban")
    states, tests = (jax.jit(jax.vmap(x.reset))(KEYS) for x in (env, env.held_out()))
    assert not {x.tobytes() for x in np.array(states.walls)} & {
        x.tobytes() for x in np.array(tests.walls)
    }
    after = jax.jit(
        jax.vmap(lambda seen, a: env.observe(env.moved(env.state_from(seen), a)), (0, None))
    )
    seen = np.array(jax.vmap(env.observe)(states))
    for cells, actions in zip(*env.symmetries(), strict=True):
        image = seen.reshape(64, 49, -1)[:, cells].reshape(seen.shape)
        for mirrored, action in enumerate(actions):
            wanted = after(seen, action).reshape(64, 49, -1)[:, cells].reshape(seen.shape)
            np.testing.assert_array_equal(after(image, mirrored), wanted)


@pytest.mark.parametrize("text", [CORRIDOR, "\ufeff\r\n; one\r\n" + CORRIDOR.replace("\n", "\r\n")])
def test_a_file_of_levels_reads_however_it_was_saved(text, tmp_path):
    (tmp_path / "Levels.txt").write_bytes(text.encode())
    env = muzero.make_env(f"sokoban:levels={tmp_path / 'Levels.txt'}")
    assert env.shortest(jax.device_get(env.reset(KEYS[0]))) == 3


@pytest.mark.parametrize("row", ["#$@  .#", "#@ $  #", "#  $ .#"])
def test_an_unsolvable_or_malformed_level_is_refused(row, tmp_path):
    (tmp_path / "levels.txt").write_text(CORRIDOR.replace("#@ $ .#", row))
    with pytest.raises(muzero.UserError, match="line"):
        muzero.make_env(f"sokoban:levels={tmp_path / 'levels.txt'}")


def levels(tmp_path, text):
    (tmp_path / "levels.txt").write_text(text)
    return f"sokoban:levels={tmp_path / 'levels.txt'}"


@pytest.mark.parametrize(
    "text",
    [
        "\t\t#######\n\t\t#@ $ .#\n\t\t#######\n",
        "7#|#@-$-.#|7#\n",
        "3(2#)#|\n#@ $ .#|7#\n",
        "# Level 12\n" + CORRIDOR + "Title: #3\n",
        "#2\n### The end ###\n" + CORRIDOR,
    ],
)
def test_no_level_is_dropped(text, tmp_path):
    first, second = muzero.make_env(levels(tmp_path, f"{CORRIDOR}\n{text}")).listed
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("text", ["7#|#pb-.#|7#", "\t#####\n  #@$.#\n\t#####", "9999(9999#)|#@$.#"])
def test_a_level_that_cannot_be_read_is_refused_by_its_line(text, tmp_path):
    with pytest.raises(muzero.UserError, match="line 5"):
        muzero.make_env(levels(tmp_path, f"{CORRIDOR}\n{text}"))


def test_the_time_limit_is_never_below_a_solution(tmp_path):
    turns = ["#" * 28 + " #", "# " + "#" * 28]
    rows = [x for i in range(9) for x in ("#" + " " * 28 + "#", turns[i % 2])]
    rows[0], rows[-2], rows[-1] = "#@" + rows[0][2:], rows[-2][:-3] + "$.#", "#" * 30
    env = muzero.make_env(levels(tmp_path, "\n".join(["#" * 30, *rows])))
    assert env.max_steps >= env.shortest(env.listed[0]) > 250
    assert muzero.make_env("sokoban:scramble=300").max_steps >= 300


def test_each_level_is_graded_once_and_only_its_excess_needs_the_solver(tmp_path, monkeypatch):
    name = levels(tmp_path, f"{CORRIDOR}\n#####\n#@$.#\n#####\n\n#####\n#@  #\n# $ #\n#. ##\n#####")

    def gives_up(self, state):
        raise TooLarge

    assert muzero.grade("astar", name, episodes=50)["excess_over"] == 3
    monkeypatch.setattr(Sokoban, "shortest", gives_up)
    found = muzero.grade("astar", name)
    assert (found["episodes"], found["solved"], found["excess_moves"]) == (3, 1, None)


def test_deepsea_pays_only_for_going_right_all_the_way():
    found = muzero.evaluate("astar:nodes=200", "deepsea:size=6", episodes=1)
    assert found["mean_return"] == pytest.approx(0.99)
