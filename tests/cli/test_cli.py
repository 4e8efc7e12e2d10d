import json
import signal
import sys

import pytest

from muzero.cli.main import main
from tests.helpers import python, start


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["muzero", *map(str, arguments)])
        before = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, before)
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return call


@pytest.mark.parametrize(
    ("arguments", "fields", "words"),
    [
        ("eval random --env gym:tests.toys:Coin-v0", "mean_return returns ms_per_move", "ms/move"),
        ("eval random --env tictactoe --opponent random", "wins draws losses", "Won-drawn-lost"),
        (
            "compare --env tictactoe random alphabeta --episodes 2",
            "planner mean_return interval ms_per_move elo",
            "Elo",
        ),
        (
            "analyze alphabeta --env connect-four --moves 121212",
            "move value nodes score",
            "score 18",
        ),
        ("grade random --env hex:size=2", "positions mistakes", "mistakes in"),
        ("list", "presets environments planners pretrained", "cartpole-puct"),
    ],
)
def test_each_command_prints_json_or_a_table(cli, arguments, fields, words):
    code, out, _ = cli(*arguments.split(), "--json")
    value = json.loads(out)
    assert code == 0 and set(fields.split()) <= set(value[0] if isinstance(value, list) else value)
    assert words in cli(*arguments.split())[1]


@pytest.mark.parametrize(
    ("planner", "moves", "bound"),
    [
        ("random", "b2", []),
        ("alphabeta", "b2", ["exact"]),
        ("alphabeta:depth=2", "b2", ["depth 2"]),
        ("expectimax:depth=2", "b2", ["depth 2"]),
        ("uct:simulations=20,solver=true", "b2", []),
        ("uct:simulations=20,solver=true", "a1 b1 a2 b2", ["exact"]),
    ],
)
def test_analyze_prints_how_far_its_value_holds(cli, planner, moves, bound):
    code, out, _ = cli("analyze", planner, "--env=tictactoe", f"--moves={moves}")
    facts = out.splitlines()[0].split(", ")
    assert code == 0 and [x for x in facts if x.startswith(("exact", "depth"))] == bound


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train cartpole --set steps", "KEY=VALUE"),
        ("train nowhere.toml", "cannot read nowhere.toml"),
        ("train cartpole --seed -1", "seed"),
        ("eval random", "--env"),
        ("eval random --env cartpole --episodes 0", "episodes"),
        ("eval random --env cartpole --opponent random", "one player"),
        ("analyze uct --env tictactoe", "--moves"),
        ("analyze uct --env tictactoe --moves d4", "'d4'"),
        ("grade uct --env cartpole", "two-player"),
        ("play uct --env cartpole", "needs a game"),
        ("reproduce .", "no results"),
        pytest.param("eval " + "x" * 300, "too long", id="long name"),
    ],
)
def test_a_users_mistake_exits_2_with_its_cause(cli, arguments, cause):
    code, out, err = cli(*arguments.split())
    assert (code, out) == (2, "") and cause in err and len(err.splitlines()) == 1


@pytest.mark.long
def test_an_endless_search_shows_progress_and_stops_on_ctrl_c():
    with start("analyze", "minimax", "--env=connect-four", "--moves=") as process:
        try:
            assert "nodes; Ctrl-C stops" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=30) == 130
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()


def test_importing_changes_no_global_setting():
    python(
        """
import os, jax
before = dict(jax.config.values), dict(os.environ)
import muzero
from muzero.search import mctx_api
assert all(getattr(muzero, name) for name in muzero.__all__)
assert all(jax.config.values[key] == value for key, value in before[0].items())
assert os.environ.get("XLA_FLAGS") == before[1].get("XLA_FLAGS")
"""
    )
