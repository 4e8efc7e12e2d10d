"""The Go Text Protocol both ways, and games as SGF."""

import shlex
import shutil
import subprocess
import sys

import pytest
from sgfmill import sgf, sgf_moves

import muzero
from muzero.api.gtp import GtpServer
from muzero.core import trust
from tests.helpers import start

GNUGO, RHINO = (shutil.which(x) or shutil.which(f"/usr/games/{x}") for x in ("gnugo", "gtp-rhino"))
# It passes through its first game, and then does what its argument says.
FAULTY = """
import sys, time
games = 0
for line in sys.stdin:
    games += line.startswith("clear_board")
    if line.startswith("genmove") and games > 2:
        exec(sys.argv[1])
    else:
        print("= pass\\n", flush=True)
"""


def engine(folder, fault):
    (script := folder / "faulty.py").write_text(FAULTY)
    return f"gtp:patience=1,program={shlex.join([sys.executable, '-u', str(script), fault])}"


def games_in(folder):
    return [sgf.Sgf_game.from_bytes(path.read_bytes()) for path in sorted(folder.glob("*.sgf"))]


def answers(server, text):
    return [answer.strip() for answer in server.answers(text.split(";"))]


def test_the_server_keeps_to_the_protocol():
    server = GtpServer("uct:simulations=8", "go:size=3")
    said = "1 protocol_version # why;;known_command undo;eat;boardsize 20;boardsize x;undo"
    assert answers(server, said) == [
        *("=1 2", "= true", "? unknown command"),
        *("? unacceptable size", "? syntax error", "? cannot undo"),
    ]
    said = "PLAY B b2\r;play black a1;play w B2;komi 0.5;final_score;undo;play w a1;final_score"
    assert answers(server, said) == [
        "=",
        "=",
        "? illegal move",
        "=",
        "= B+8.5",
        "=",
        "=",
        "= W+0.5",
    ]
    move, *rest = answers(server, "genmove w;quit;name")
    assert move[2:] not in ("A1", "B2") and len(server.moves) == 3 and rest == ["="]


def test_the_server_searches_less_when_its_clock_is_low(monkeypatch):
    server, used = GtpServer("uct:simulations=64", "go:size=3"), []
    # As if a simulation took a hundredth of a second.
    warmed = server._warmed
    monkeypatch.setattr(
        server, "_warmed", lambda *x: (p := warmed(*x)[0], p.settings.simulations / 100)
    )
    answers(server, "komi 1;time_settings 600 0 0")
    for planner, _ in server.planners:
        plan = planner.plan
        planner.plan = lambda x, plan=plan: used.append(decision := plan(x)) or decision
    answers(server, "genmove b;time_left w 4 0;genmove w;time_left b 0.1 1;genmove b")
    assert [decision.nodes for decision in used] == [64, 16, 4]


@pytest.mark.long
def test_our_server_plays_our_client(tmp_path):
    ours = f"gtp:program={sys.executable} -m muzero gtp random"
    found = muzero.evaluate(
        "random", "go:size=5", opponent=ours, episodes=2, opening=3, sgf=tmp_path
    )
    for game, ours, result in zip(games_in(tmp_path), "bw", found["returns"], strict=True):
        board, moves = sgf_moves.get_setup_and_moves(game)
        for colour, cell in moves:
            if cell:
                board.play(*cell, colour)
        assert float(game.get_root().get("RE")[2:]) == abs(board.area_score() - 7.5)
        assert (game.get_winner() == ours) == (result > 0)
    process = start("gtp", "random", stdin=subprocess.PIPE)
    assert process.communicate("name\n")[0] == "= muzero\n\n"


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("time.sleep(60)", "did not answer 'genmove"),
        ("sys.exit()", "died at 'genmove"),
        ("print('= z9')", "illegal move 'z9'"),
    ],
)
def test_a_faulty_engine_is_named_and_finished_games_are_kept(tmp_path, capsys, fault, complaint):
    with pytest.raises(muzero.UserError, match=f"faulty.py.*{complaint}"):
        muzero.evaluate("random", "go:size=3", opponent=engine(tmp_path, fault), sgf=tmp_path)
    assert len(games_in(tmp_path)) == 1 and "Until then" in capsys.readouterr().err


def test_an_engine_that_resigns_loses(tmp_path):
    resigning = engine(tmp_path, "print('= resign')")
    found = muzero.evaluate("random", "go:size=3", opponent=resigning, episodes=3, sgf=tmp_path)
    assert found["returns"][1:] == [1, 1] and games_in(tmp_path)[1].get_root().get("RE") == "W+R"


def test_a_stored_file_starts_no_program_on_its_own_word(tmp_path):
    stored = {"opponent": " GTP : patience=1, Program = touch x"}
    with pytest.raises(muzero.UserError, match="touch x"):
        trust.require(stored, tmp_path)


def test_stored_results_that_name_a_program_are_refused(tmp_path, monkeypatch):
    spec = engine(tmp_path, "print('= pass')")
    (file := tmp_path / "e.toml").write_text(
        f'question = "?"\nseeds = 1\nenv = "go:size=3"\nplanner = """{spec} """'
    )
    muzero.experiment(file, out=tmp_path / "out", workers=1)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "stranger"))
    with pytest.raises(muzero.UserError, match=r"faulty\.py.*--trust"):
        muzero.reproduce(tmp_path / "out", out=tmp_path / "again")


@pytest.mark.parametrize(
    ("env", "program", "options"),
    [("go:size=7", GNUGO, "--mode gtp --level 0 --capture-all-dead"), ("othello", RHINO, "-l 1")],
)
def test_debians_engines_beat_random_play(env, program, options):
    if not program:
        pytest.skip("on Debian: apt-get install gnugo grhino")
    assert (
        muzero.evaluate(f"gtp:program={program} {options}", env, episodes=4, opening=2)["wins"] == 4
    )
