import itertools

import numpy as np
import pyspiel
import pytest

import muzero
from muzero.envs.jax_task import JaxTask
from muzero.envs.names import make_task
from muzero.evaluation.grading import Judge
from muzero.evaluation.positions import Notation
from muzero.runs.planner_names import make_planner
from tests import toys

pytestmark = pytest.mark.optimised


def at(planner, env, moves=""):
    return muzero.analyze(planner, env, moves=moves)[0]


@pytest.mark.parametrize("x", [-9, 9])
def test_the_worked_tree_reads_five_leaves(x):
    found = muzero.solve_tree([[[2, 3], [5, x]], [[0, 1], [x, x]]])
    assert (found.value, found.leaves, found.pruned) == (3, [2, 3, 5, 0, 1], [(0, 1, 1), (1, 1)])


def test_alphabeta_equals_minimax_on_random_trees():
    random = np.random.default_rng(0)

    def tree(depth):
        if depth == 0 or (depth < 4 and random.random() < 0.2):
            return int(random.integers(-5, 6))
        return [tree(depth - 1) for _ in range(random.integers(1, 5))]

    def value(node, best=max):
        return (
            node
            if isinstance(node, int)
            else best(value(c, min if best is max else max) for c in node)
        )

    for lists in (tree(5) for _ in range(8)):
        found = muzero.solve_tree(lists)
        assert found.value == value(lists) == value(lists[found.move], min)


def test_alphabeta_equals_minimax_in_every_tictactoe_position():
    task = make_task("tictactoe")
    cases = Judge(task).all_cases(5000)
    minimax, alphabeta = (make_planner(name, task) for name in ("minimax", "alphabeta"))
    assert len(cases) == 4520
    assert minimax.plan(cases[0].position)[1:3] == (0, 549_946)
    assert all(minimax.plan(c.position).value == alphabeta.plan(c.position).value for c in cases)


def test_no_switch_changes_the_value_at_a_depth_and_each_saves_nodes():
    planners = [
        "minimax:depth=6",
        "alphabeta:depth=6,ordering=false,table=false",
        "alphabeta:depth=6,table=false",
        "alphabeta:depth=6",
    ]
    for moves in ("", "4453", "11223"):
        found = [at(planner, "connect-four", moves) for planner in planners]
        deepened = at("alphabeta:depth=6,deepening=true", "connect-four", moves)
        assert len({report["value"] for report in [*found, deepened]}) == 1
        assert all(a["nodes"] > b["nodes"] for a, b in itertools.pairwise(found))


def test_connect_four_scores_equal_a_plain_search_on_openspiels_rules():
    def score(state):
        if state.is_terminal():
            return -abs(state.returns()[0]) * (22 - (len(state.history()) + 1) // 2)
        return max(-score(state.child(action)) for action in state.legal_actions())

    random, task, scores = np.random.default_rng(0), make_task("connect-four"), set()
    solver, notation = make_planner("alphabeta", task), Notation(task)
    for _ in range(80):
        state = pyspiel.load_game("connect_four").new_initial_state()
        while len(state.history()) < 33 and (
            quiet := [a for a in state.legal_actions() if not state.child(a).is_terminal()]
        ):
            state.apply_action(random.choice(quiet))
        if len(state.history()) == 33:
            found = solver.plan(notation.case(notation.write(state.history())).position)
            assert found.extra["score"] == score(state) == -score(state.child(found.action))
            scores.add(found.extra["score"])
    assert min(scores) < 0 < max(scores)


@pytest.mark.parametrize(("size", "winning"), [(3, "c1 a2 b2 c2 a3"), (4, "d1 c2 b3 a4")])
def test_hex_has_the_known_winning_openings(size, winning):
    task = make_task(f"hex:size={size}")
    judge, start = Judge(task), task.open().reset(0)
    assert [
        task.action_name(a) for a in range(size**2) if judge.move_value(start, a) > 0
    ] == winning.split()


@pytest.mark.parametrize(
    ("make", "value"), [(toys.rewards_on_the_way, 3), (toys.extra_turn, 1), (toys.delayed_prize, 1)]
)
def test_values_worked_by_hand(make, value):
    task = JaxTask("toy", make())
    assert make_planner("alphabeta", task).plan(task.open().reset(0))[:2] == (1, value)


def test_a_time_limit_deepens_and_stops():
    found = at("alphabeta:seconds=0.2", "connect-four")
    assert 2 < found["depth"] < 42 and not found["exact"] and "score" not in found
