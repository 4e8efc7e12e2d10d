"""What a release has stored must open in every later one. Never regenerate the fixtures."""

import json
import shutil

import pytest

import muzero
from muzero.experiments.plan import fingerprint, read_plan
from muzero.experiments.source import load_plan
from muzero.runs import arrays
from muzero.runs.build import make_trainer
from muzero.runs.config import load_config
from tests.helpers import ROOT

VERSION_1 = ROOT / "tests/fixtures/v1"
RESULTS = sorted(path.parent for path in ROOT.glob("results/*/config.toml"))


@pytest.mark.parametrize("name", ["muzero", "alphago", "sampled"])
def test_version_1_runs_load_and_resume(name, tmp_path):
    run = shutil.copytree(VERSION_1 / name, tmp_path / name)
    summary = json.loads((run / "summary.json").read_text())
    assert arrays.sha256(muzero.load(run).weights) == summary["params_sha256"]
    (wanted,) = json.loads((VERSION_1 / f"{name}.json").read_text())
    (found,) = muzero.analyze(f"{run}:search=none", moves="")
    assert found["value"] == pytest.approx(wanted["value"], abs=1e-4)
    assert [m["prior"] for m in found["moves"]] == pytest.approx(
        [m["prior"] for m in wanted["moves"]], abs=1e-4
    )
    before = (run / "metrics.jsonl").read_text()
    assert muzero.train(run, run, overrides={"steps": 440}, resume=True)["env_steps"] == 440
    assert (run / "metrics.jsonl").read_text().startswith(before)


def test_version_1_results_reproduce(tmp_path):
    assert muzero.reproduce(VERSION_1 / "results", tmp_path / "new")["agrees"]
    assert (
        load_plan(VERSION_1 / "experiment.toml").variants
        == read_plan(VERSION_1 / "results/config.toml").variants
    )


def test_version_1_jobs_keep_their_names():
    """An experiment that was interrupted under one release goes on under the next."""
    plan = read_plan(VERSION_1 / "results/config.toml")
    assert fingerprint(plan.variants, plan.runs) == "6c2629c4"


def test_version_1_comparisons_keep_their_fields(tmp_path):
    muzero.compare("cartpole", ["random"], episodes=2, out=tmp_path)
    old, new = (
        json.loads((folder / "compare.json").read_text()) for folder in (VERSION_1, tmp_path)
    )
    assert old["planners"][0].keys() <= new["planners"][0].keys()


@pytest.mark.parametrize(
    "changes", [{"model": "simulator"}, {"network.torso": "resnet"}, {"env": "py:tests.toys:nim"}]
)
def test_a_preset_with_a_grid_still_takes_what_a_grid_cannot(changes):
    trainer = make_trainer(load_config("connect-four-muzero", changes))
    assert trainer.policy.network.settings.layout == "vector"


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "config.toml").write_text('format_version = 2\nenv = "cartpole"')
    with pytest.raises(muzero.UserError, match="format version 2.*upgrade"):
        muzero.load(tmp_path)


@pytest.mark.parametrize("folder", RESULTS, ids=lambda folder: folder.name)
def test_every_result_builds_and_matches_its_experiment(folder):
    stored, source = (
        read_plan(folder / "config.toml"),
        load_plan(ROOT / f"experiments/{folder.name}.toml"),
    )
    assert [variant.name for variant in stored.variants] == [
        variant.name for variant in source.variants
    ]
    for config in stored.runs.values():
        assert make_trainer(config).iterations > 0
    assert (
        len(stored.seeds) >= 5 and not json.loads((folder / "summary.json").read_text())["failed"]
    )


def test_every_experiment_file_is_valid():
    assert all(load_plan(path).variants for path in ROOT.glob("experiments/*.toml"))


@pytest.mark.parametrize("run", muzero.available()["pretrained"])
def test_pretrained_runs_are_small_and_play_well(run):
    assert sum(path.stat().st_size for path in (ROOT / "muzero" / run).iterdir()) < 3e6
    if "cartpole" in run:
        assert muzero.evaluate(run, "gym:CartPole-v1", episodes=3)["mean_return"] >= 475
    elif "pendulum" in run:
        assert muzero.evaluate(run, "gym:Pendulum-v1", episodes=10)["mean_return"] >= -250
    elif "tictactoe" in run:
        report = muzero.grade(run)
        assert (report["mistakes"], report["worst_results"]) == (0, [0, 0])
    else:
        assert muzero.evaluate(run, opponent="uct:simulations=100", episodes=20)["wins"] >= 14
