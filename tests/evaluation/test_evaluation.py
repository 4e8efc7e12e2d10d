import json
import math
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import muzero
from muzero.envs.names import make_task
from muzero.evaluation.elo import elo
from muzero.evaluation.positions import Notation, read_positions
from muzero.evaluation.statistics import estimate
from tests import toys


def test_intervals_are_about_two_standard_errors():
    sample = np.random.default_rng(0).normal(10, 2, 400)
    value, low, high = estimate(sample)
    assert value == pytest.approx(sample.mean())
    assert (high - low) / 2 == pytest.approx(1.96 * sample.std() / 20, rel=0.1)
    assert estimate([0, 1, 2, 3, 4, 5, 6, 1000], "iqm").value == 3.5


def test_elo_of_three_to_one_and_of_a_clean_sweep():
    first, second = elo(np.array([[0, 7500], [2500, 0]]))
    assert first - second == pytest.approx(400 * math.log10(3), abs=0.5)
    assert elo(np.array([[0, 10], [0, 0]]))[0] == pytest.approx(200 * math.log10(21), abs=0.5)


def test_seats_alternate_and_returns_are_the_planners_own():
    both = muzero.evaluate("alphabeta", toys.nim(), opponent="alphabeta", episodes=4)
    assert (both["returns"], both["wins"], both["losses"]) == ([1, -1, 1, -1], 2, 2)
    assert muzero.evaluate("alphabeta", toys.extra_turn(), episodes=2, seat="first")["returns"] == [
        1,
        1,
    ]


def test_compare_gives_every_planner_the_same_starts(tmp_path, tiny_run, capfd):
    planners = ["alphabeta:depth=3", "minimax:depth=3", "random", tiny_run]
    rows = muzero.compare("cartpole", planners, episodes=6, out=tmp_path)
    assert rows[0]["returns"] == rows[1]["returns"] and len(set(rows[0]["returns"])) > 1
    assert json.loads((tmp_path / "compare.json").read_text())["planners"] == rows
    paired = stats.ttest_rel(rows[2]["returns"], rows[1]["returns"]).confidence_interval()
    assert "gain" not in rows[0] and rows[1]["gain_interval"] == [0, 0]
    assert rows[2]["gain_interval"] == pytest.approx(list(paired))
    assert "minimax:depth=3: " in capfd.readouterr().err
    assert Image.open(tmp_path / "compare.png").width > 1000


def test_a_round_robin_is_balanced():
    a, b, random = muzero.compare("tictactoe", ["alphabeta", "minimax", "random"], episodes=12)
    assert min(a["elo"], b["elo"]) > random["elo_interval"][1]
    assert a["returns"][:12] == [-x for x in b["returns"][:12]]
    assert sum(a["returns"][:12]) == 0 and any(a["returns"][:12])


@pytest.mark.long
def test_grading_all_of_tictactoe():
    perfect, shallow = (muzero.grade(p, "tictactoe") for p in ("alphabeta", "alphabeta:depth=1"))
    assert (perfect["positions"], perfect["mistakes"], perfect["worst_results"]) == (
        4520,
        0,
        [0, 0],
    )
    assert shallow["worst_results"] == [-1, -1]
    assert perfect["value_lost"] == 0 < shallow["value_lost"]
    assert {"moves": "a3 b2 b3", "played": "a1", "value_lost": 1} in shallow["wrong_moves"]


def test_grading_uses_the_files_scores_and_solves_the_rest(tmp_path):
    # Depth 1 finds the win in column 1 of the first position, which the last line denies.
    (tmp_path / "p.txt").write_text("121212\n121212 18\n121212 1 -1 1 1 1 1 1 1\n")
    report = muzero.grade("alphabeta:depth=1", "connect-four", positions=tmp_path / "p.txt")
    assert (report["positions"], report["mistakes"]) == (3, 1)


@pytest.mark.parametrize(
    ("env", "spellings"),
    [
        ("connect-four", ["4453", "4,4, 5 3", "44 53"]),
        ("hex:size=11", ["b2 a11", "B2,A11", "b2a11", "b 2 a 11"]),
    ],
)
def test_case_commas_and_spaces_do_not_matter(env, spellings):
    assert {Notation(make_task(env)).line(text).moves for text in spellings} == {spellings[0]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_positions_file_as_people_save_it(tmp_path, encoding):
    (tmp_path / "p").write_bytes(
        'Moves,Score\r\n\r\n# easy\r\n4453,\u22122\r\n 12\t\r\n""'.encode(encoding)
    )
    cases = read_positions(tmp_path / "p", make_task("connect-four"))
    assert [(case.moves, case.score) for case in cases] == [("4453", -2), ("12", None), ("", None)]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("448", "cannot read the move '8'"),
        ("1111111", "'1' is illegal here .move 7"),
        ("#REF!,3", "cannot read the move"),
        ("1212121", "already over"),
        ("12121212", "after the end"),
        ("44 0 0 0 0 - 0 0 0", "full columns"),
        ("44 0 0 0 0 x 0 0 0", "cannot read the scores"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, complaint):
    (tmp_path / "p").write_text(f"44\n\n{line}\n")
    with pytest.raises(muzero.UserError, match=f"line 3: .*{complaint}"):
        muzero.analyze("random", "connect-four", positions=tmp_path / "p")


def test_trees_are_valid_svg_with_names_as_text(tmp_path):
    env, path = toys.nim(), tmp_path / "tree.svg"
    env.action_name = lambda action: ("<one>", "a&b")[action]
    for planner, mark in (("uct:simulations=20", "root"), ("alphabeta", "pruned")):
        muzero.analyze(planner, env, moves="", tree=path)
        assert {"<one>", "a&b", mark} <= {element.text for element in ET.parse(path).iter()}


def test_a_gif_has_a_frame_for_each_position(tmp_path):
    muzero.evaluate(
        "alphabeta", "tictactoe", opponent="alphabeta", episodes=2, gif=tmp_path / "a.gif"
    )
    assert Image.open(tmp_path / "a.gif").n_frames == 10


def test_play_asks_again():
    answers, said = iter(["b2", "zz", "", "B2", "b1", "a2", "a3", "c2", "c3"]), []
    result = muzero.play("alphabeta", "tictactoe", ask=lambda _: next(answers), tell=said.append)
    assert [line[:20] for line in said if line.startswith("Try")][:3] == [
        "Try again: cannot re",
        "Try again: type one ",
        "Try again: the move ",
    ]
    assert result in (0, -1) and said[-1] in ("A draw.", "You lose.")


@pytest.mark.parametrize("word", ["quit", " Q ", "exit"])
def test_play_quits_where_moves_need_no_spaces(word):
    answers = iter([word])
    assert muzero.play("random", "connect-four", ask=lambda _: next(answers), tell=str) is None


@pytest.mark.parametrize("mark", [",", ";", "\t", " "])
def test_a_header_tells_scores_from_moves(tmp_path, mark):
    (tmp_path / "p").write_text('Moves,Score,Note\n3,4,x\n"4 5",1\n6'.replace(",", mark))
    cases = read_positions(tmp_path / "p", make_task("connect-four"))
    assert [(case.moves, case.score) for case in cases] == [("3", 4), ("45", 1), ("6", None)]


def test_the_header_may_put_the_score_first(tmp_path):
    (tmp_path / "p").write_text("score,moves\n-2,4453")
    (case,) = read_positions(tmp_path / "p", make_task("connect-four"))
    assert (case.moves, case.score) == ("4453", -2)
