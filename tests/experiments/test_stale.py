"""A job runs again when anything that decided its result has changed."""

import json
import shutil
import sys
from importlib import metadata

import pytest

import muzero
from muzero.experiments.execution import inputs, slurm
from muzero.experiments.execution.inputs import Recorder
from tests.helpers import ROOT, TINY

ENV = """import pathlib, gymnasium
from helper import FACTOR

class Once(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, FACTOR * float(pathlib.Path("prize.txt").read_text()), True, False, {}
"""
FILE = 'question = "?"\nenv = "py:mine:Once"\nseeds = 1\nmeasure.episodes = 1\n'


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    for name, text in {"mine.py": ENV, "helper.py": "FACTOR = 1", "prize.txt": "2"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(**options):
        return muzero.experiment("a.toml", overwrite=True, **options), capsys.readouterr().err

    sys.modules.pop("mine", None), sys.modules.pop("helper", None)
    yield run
    sys.modules.pop("mine", None), sys.modules.pop("helper", None)


@pytest.mark.long
def test_an_imported_module_and_a_data_file_count(project, tmp_path):
    (tmp_path / "a.toml").write_text(FILE + 'planner = "random"')
    summary, _ = project()
    assert summary["table"][0]["return"][0] == 2
    assert sorted(summary["inputs"]) == [
        f"the file {x}" for x in ("helper.py", "mine.py", "prize.txt")
    ]
    (tmp_path / "helper.py").write_text("FACTOR = 100")
    summary, _ = project(keep_stale=True)
    assert (summary["table"][0]["return"][0], summary["stale"]) == (
        2,
        ["the file helper.py has changed"],
    )
    assert "Stale jobs were kept" in (tmp_path / "results/a/README.md").read_text()
    (tmp_path / "prize.txt").write_text("3")
    summary, err = project()
    assert (summary["table"][0]["return"][0], summary["stale"]) == (300, [])
    assert (
        "prize.txt has changed" in err and len(list(tmp_path.glob("results/a.runs/stale/*"))) == 1
    )


@pytest.mark.long
def test_a_stale_run_is_trained_anew_even_for_a_new_job(project, tmp_path):
    tiny = "\n".join(f"set.{key} = {json.dumps(value)}" for key, value in TINY.items())
    (tmp_path / "a.toml").write_text(f'{FILE}preset = "gym"\n{tiny}')
    assert project()[0]["table"][0]["curve_return"][0] == 2
    (tmp_path / "prize.txt").write_text("3")
    longer = FILE.replace("episodes = 1", "episodes = 2")
    (tmp_path / "a.toml").write_text(f'{longer}preset = "gym"\n{tiny}')
    assert project()[0]["table"][0]["curve_return"][0] == 3


@pytest.mark.long
def test_the_library_of_the_environment_counts(project, tmp_path):
    (tmp_path / "a.toml").write_text(
        FILE.replace("py:mine:Once", "openspiel:tic_tac_toe") + 'planner = "random"'
    )
    version = metadata.version("open-spiel")
    assert project()[0]["inputs"] == {"the version of open-spiel": version}
    (job,) = tmp_path.glob("results/a.runs/jobs/*.json")
    job.write_text(job.read_text().replace(f'spiel": "{version}"', 'spiel": "0.1"'))
    assert "the version of open-spiel has changed" in project()[1]


def test_the_package_the_libraries_and_an_opponents_weights_count(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.addaudithook", lambda hook: None)
    run = shutil.copytree(ROOT / "tests/fixtures/v1/muzero", tmp_path / "opponent")
    package = shutil.copytree(ROOT / "muzero/core", tmp_path / "package")
    monkeypatch.setattr("muzero.runs.provenance.PACKAGE", package)
    recorder = Recorder(tmp_path / "work")
    recorder.note_runs([f"{run}:simulations=2", "uct"])
    assert inputs.changes(recorder.inputs) == []
    shutil.copy(ROOT / "tests/fixtures/v1/sampled/weights.safetensors", run)
    (package / "kernel.py").write_text("")
    assert inputs.changes(recorder.inputs | {"the version of jax": "0.1"}) == [
        "muzero's source has changed",
        "the run opponent has changed",
        "the version of jax has changed",
    ]


@pytest.mark.long
def test_a_file_added_to_a_listed_folder_counts(project, tmp_path):
    (tmp_path / "levels").mkdir()
    (tmp_path / "helper.py").write_text('import os\nFACTOR = 1 + len(os.listdir("levels"))')
    (tmp_path / "a.toml").write_text(FILE + 'planner = "random"')
    assert project()[0]["table"][0]["return"][0] == 2
    (tmp_path / "levels/new.txt").touch()
    assert project()[0]["table"][0]["return"][0] == 4


def test_a_users_squeue_settings_hide_no_job(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text(
        '#!/bin/sh\ncase "$*" in *--all*) [ -z "$SQUEUE_STATES" ] && echo 7_0;; esac\nexit 0'
    )
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SQUEUE_STATES", "FAILED")
    assert slurm._queued() == {"7_0"}
