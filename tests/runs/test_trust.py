"""A stored file never decides alone what code runs."""

import shutil
import sys
import tomllib

import pytest
import tomli_w
from typer.testing import CliRunner

import muzero
from muzero.cli.main import app
from muzero.core.settings import flatten, nest
from muzero.core.trust import code_in
from tests.helpers import ROOT

MODULE = """
import muzero
def make(*_, **__):
    return muzero.make_env("cartpole")
"""


@pytest.fixture
def stranger(tmp_path, monkeypatch):
    """The name of a module in the working directory, which this user has never named."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (tmp_path / "stranger.py").write_text(MODULE)
    yield "stranger"
    sys.modules.pop("stranger", None)


def edited(source, folder, changes):
    shutil.copytree(ROOT / source, folder)
    values = tomllib.loads((folder / "config.toml").read_text())
    changes(values) if callable(changes) else values.update(nest(flatten(values) | changes))
    (folder / "config.toml").write_text(tomli_w.dumps(values))
    return folder


@pytest.mark.parametrize(
    "changes",
    [
        *({"env": env} for env in ("py:stranger:make", " PY : stranger:make", "gym:stranger/A-v0")),
        *({"env": f"{kind}:stranger:A-v0:size=3"} for kind in ("gym", "OpenSpiel")),
        *({key: "py:stranger:make"} for key in ("network.model", "network.torso", "network.heads")),
        *({f"search.{key}": "py:stranger:make"} for key in ("planner", "rule", "backup")),
        {"env": "py:stranger:make", "when.image.seed": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("command", [muzero.load, muzero.evaluate, muzero.diagnose])
def test_opening_a_run_imports_nothing(changes, command, stranger, tmp_path):
    run = edited("muzero/pretrained/cartpole", tmp_path / "run", changes)
    with pytest.raises(muzero.UserError, match="stranger.*--trust"):
        command(run)
    assert stranger not in sys.modules


@pytest.mark.parametrize(
    "changes",
    [
        {"learn.losses": ["py:stranger:make"]},
        {"learn.optimizer": "py:stranger:make"},
        {"init": "pretrained/cartpole:planner=py:stranger:make"},
        {"monitor.opponent": "pretrained/cartpole:simulations=2, search = py:stranger:make"},
    ],
    ids=str,
)
def test_training_from_a_runs_config_imports_nothing(changes, stranger, tmp_path):
    run = edited("muzero/pretrained/cartpole", tmp_path / "run", changes)
    for config in (run, run / "config.toml"):
        with pytest.raises(muzero.UserError, match="stranger.*--trust"):
            muzero.train(config, tmp_path / "new")
    assert muzero.load(run) and stranger not in sys.modules


@pytest.mark.parametrize(
    "changes",
    [
        lambda plan: plan["variants"][0]["measure"].update(env="py:stranger:make"),
        lambda plan: plan["variants"][0]["measure"].update(opponent="run:rule=py:stranger:make"),
        lambda plan: plan["variants"][0]["options"].update(rule="py:stranger:make"),
        lambda plan: plan["variants"][0].update(
            planner="a:rule=py", options={"stranger:make,b": 1}
        ),
        lambda plan: (
            plan["runs"].update(a={"env": "gym:stranger:A-v0"})
            or plan["variants"][0].update(run="a")
        ),
    ],
)
def test_rerunning_results_imports_nothing(changes, stranger, tmp_path):
    results = edited("tests/fixtures/v2/results", tmp_path / "results", changes)
    for command, source in (
        (muzero.reproduce, results),
        (muzero.experiment, results / "config.toml"),
    ):
        with pytest.raises(muzero.UserError, match="stranger.*--trust"):
            command(source, tmp_path / "new")
    assert stranger not in sys.modules and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "naming",
    [
        lambda run: muzero.load(run, trust=True),
        lambda run: muzero.check_env("py:stranger:make"),
        lambda run: CliRunner().invoke(app, ["analyze", str(run), "--moves=", "--trust"]),
    ],
)
def test_what_the_user_has_named_loads_with_no_flag(naming, stranger, tmp_path):
    run = edited("muzero/pretrained/cartpole", tmp_path / "run", {"env": "py:stranger:make"})
    assert muzero.load(run, "cartpole") and stranger not in sys.modules
    naming(run)
    assert len(list((tmp_path / "data/muzero/trusted").iterdir())) == 1
    assert muzero.load(run).task.name == "py:stranger:make"
    other = edited(run, tmp_path / "other", {"env": "py:stranger:make:path=elsewhere"})
    with pytest.raises(muzero.UserError, match="path=elsewhere"):
        muzero.load(other)


def test_plain_names_are_no_code():
    names = ["gym:FrozenLake-v1:is_slippery=false,map_name=8x8", "gym:ALE/Pong-v5", "hex:size=7"]
    assert not list(code_in([*names, "openspiel:go:board_size=5", "uct:simulations=9"]))
