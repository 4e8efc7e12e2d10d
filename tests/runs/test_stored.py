"""What a release has stored must open in every later one. Never regenerate the fixtures."""

import json
import shutil

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from safetensors.numpy import load_file

import muzero
from muzero.assembly.build import make_trainer
from muzero.assembly.policy import plain
from muzero.config.loading import load_config
from muzero.config.schema import DEFAULTS
from muzero.experiments.spec.plan import Plan, read_plan
from muzero.experiments.spec.source import load_plan
from muzero.experiments.tuning.space import Space
from muzero.experiments.tuning.study import Study
from muzero.networks.architectures.binary import BinaryModel
from muzero.runs.agents import with_options
from muzero.runs.planner_names import join, resolved_options, spelled_out, trained_source
from muzero.runs.storage import arrays
from tests.helpers import ROOT

VERSION_1, VERSION_2 = ROOT / "tests/fixtures/v1", ROOT / "tests/fixtures/v2"
KEY = jax.random.key(0)
CHECKPOINTS = sorted(p.parent for p in ROOT.glob("tests/fixtures/v*/*/checkpoint.safetensors"))
RESULTS = sorted(path.parent for path in ROOT.glob("results/*/config.toml"))


OUTPUTS = {
    name: rows
    for path in sorted(ROOT.glob("tests/fixtures/v*/outputs.json"))
    for name, rows in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_stored_weights_give_the_outputs_that_they_gave(name):
    """Each row is reward, policy outputs and value: after one real step, then three imagined."""
    agent = muzero.load(name if name.startswith("pretrained") else VERSION_1 / name)
    task, network = agent.task, agent.policy.network

    def action(number):
        return np.int32(number % task.num_actions) if task.num_actions else np.float32([0.5])

    @jax.jit
    def outputs(weights, observation):
        state = plain(network).represent(weights, observation[None])
        rows = [(0.0, *plain(network).policy_and_value(weights, state))]
        for number in range(3 * network.has_dynamics):
            state, reward = network.state_and_reward(weights, state, action(number + 1)[None])
            rows.append((reward, *network.policy_and_value(weights, state)))
        return [ravel_pytree(row)[0] for row in rows]

    episode = task.open()
    episode.reset(0)
    seen = agent.policy.history.recalled(episode.step(action(1)).position).observation
    np.testing.assert_allclose(outputs(agent.weights, seen), OUTPUTS[name], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["muzero", "alphago", "sampled"])
def test_version_1_runs_analyze_as_they_did(name):
    (wanted,) = json.loads((VERSION_1 / f"{name}.json").read_text())
    (found,) = muzero.analyze(f"{VERSION_1 / name}:search=none", moves="")
    assert found["value"] == pytest.approx(wanted["value"], abs=1e-4)
    assert [m["prior"] for m in found["moves"]] == pytest.approx(
        [m["prior"] for m in wanted["moves"]], abs=1e-4
    )


@pytest.mark.parametrize("source", CHECKPOINTS, ids=lambda p: f"{p.parent.name}-{p.name}")
@pytest.mark.long
def test_stored_runs_resume(source, tmp_path):
    run = shutil.copytree(source, tmp_path / "run")
    before = (run / "metrics.jsonl").read_text()
    assert muzero.train(run, run, overrides={"steps": 440}, resume=True)["env_steps"] == 440
    assert (run / "metrics.jsonl").read_text().startswith(before)
    if "alphago" in source.name:
        # The last stage goes on, and leaves the policies that the others set aside as they were.
        np.testing.assert_equal(
            *jax.device_get([muzero.load(r).weights.kept for r in (source, run)])
        )


@pytest.mark.parametrize("name", ["sampled", "pixels"])
def test_renamed_parameters_keep_their_place_in_the_optimisers_vector(name):
    old = load_file(VERSION_1 / name / "weights.safetensors")
    old = [old[key] for key in sorted(old, key=lambda k: k.split("/")) if key.startswith("params")]
    like = make_trainer(load_config(VERSION_1 / name)).learner.init
    new = arrays.load(VERSION_1 / name / "weights.safetensors", jax.eval_shape(like, KEY).weights)
    np.testing.assert_array_equal(ravel_pytree(old)[0], ravel_pytree(new.params)[0])


@pytest.mark.parametrize("version", [VERSION_1, VERSION_2], ids=lambda folder: folder.name)
@pytest.mark.long
@pytest.mark.usefixtures("jobs_in_this_process")
def test_stored_results_reproduce(version, tmp_path):
    assert muzero.reproduce(version / "results", tmp_path / "new")["agrees"]
    stored = read_plan(version / "results/config.toml").variants
    for old, new in zip(stored, load_plan(VERSION_1 / "experiment.toml").variants, strict=True):
        assert old == new.model_copy(update={"options": new.options | {"oracle": True}})


@pytest.mark.parametrize("version", ["v2", "v4"])
def test_a_stored_study_goes_on(version, tmp_path):
    shutil.copy(ROOT / f"tests/fixtures/{version}/study/study.json", tmp_path)
    study = Study(tmp_path / "study.json", Space(VERSION_2 / "study/tune.toml"))
    assert (study.best(), study.trials[0].curve, study.ask()) == (0, [9, 21.5], 2)


def test_the_defaults_that_stored_configs_rely_on_stay():
    stored = json.loads((ROOT / "tests/fixtures/v4/defaults.json").read_text())
    assert json.loads(json.dumps({key: DEFAULTS[key] for key in stored})) == stored


def test_every_shipped_agent_has_its_outputs_pinned():
    assert set(muzero.available()["pretrained"]) <= OUTPUTS.keys()


def test_version_1_comparisons_keep_their_fields(tmp_path):
    muzero.compare("cartpole", ["random"], episodes=2, out=tmp_path)
    old, new = (
        json.loads((folder / "compare.json").read_text()) for folder in (VERSION_1, tmp_path)
    )
    assert old["planners"][0].keys() <= new["planners"][0].keys()


@pytest.mark.parametrize("changes", [{"model": "simulator"}, {"network.layout": "vector"}])
def test_choosing_another_part_drops_the_presets_keys_for_its_layout(changes):
    trainer = make_trainer(load_config("connect-four-muzero", changes))
    assert not isinstance(trainer.policy.network.model, BinaryModel)


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "config.toml").write_text('format_version = 99\nenv = "cartpole"')
    with pytest.raises(muzero.UserError, match="format version 99.*upgrade"):
        muzero.load(tmp_path)


@pytest.mark.parametrize("folder", RESULTS, ids=lambda folder: folder.name)
def test_every_result_opens_and_matches_its_experiment(folder, monkeypatch):
    stored = read_plan(folder / "config.toml")
    monkeypatch.setattr("muzero.experiments.spec.source.check_run", lambda *_: None)
    monkeypatch.setattr("muzero.experiments.spec.source.every_case", lambda *_: None)
    monkeypatch.setattr("muzero.runs.planner_names.make_planner", lambda *_: None)
    source = load_plan(ROOT / f"experiments/{folder.name}.toml")
    assert [variant.name for variant in stored.variants] == [
        variant.name for variant in source.variants
    ]
    assert stored.finding.split() == source.finding.split()
    assert (folder / "README.md").read_text().startswith(f"# {folder.name}\n")
    # As a job gets it.
    job = Plan.parse(stored.model_dump(mode="json"))
    for variant in job.variants:
        if variant.run:
            assert job.runs[variant.run] == stored.runs[variant.run]
            was, now = stored.runs[variant.run], job.runs[variant.run]
            played = with_options(now, spelled_out(now, variant.options)).require_all_apply()
            assert played.search == with_options(was, variant.options).search
        else:
            trained_source(
                join(variant.planner, resolved_options(variant.planner, variant.options))
            )
    assert (
        len(stored.seeds) >= 3 and not json.loads((folder / "summary.json").read_text())["failed"]
    )


def test_every_experiment_file_has_its_results():
    assert {path.stem for path in ROOT.glob("experiments/*.toml")} == {f.name for f in RESULTS}


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(run, marks=[pytest.mark.optimised] * run.endswith(("hex7", "cube")))
        for run in muzero.available()["pretrained"]
    ],
)
@pytest.mark.long
def test_pretrained_runs_are_small_and_play_well(run):
    assert sum(path.stat().st_size for path in (ROOT / "muzero" / run).iterdir()) < 3e6
    if "cartpole" in run:
        assert muzero.evaluate(run, "gym:CartPole-v1", episodes=3)["mean_return"] >= 475
    elif "pendulum" in run:
        assert muzero.evaluate(run, "gym:Pendulum-v1", episodes=10)["mean_return"] >= -250
    elif "cube" in run:
        assert muzero.grade(run, "cube", episodes=10)["solved"] >= 0.9
    elif "2048" in run:
        # Random play gets about 1,100.
        assert muzero.evaluate(f"{run}:simulations=4", episodes=2)["mean_return"] >= 4000
    elif "pig" in run:
        assert muzero.evaluate(run, opponent="random", episodes=200)["wins"] >= 130
    elif run.endswith("/go"):
        found = muzero.evaluate(f"{run}:simulations=8", opponent="uct:simulations=50", episodes=2)
        assert found["wins"] == 2
    elif "tictactoe" in run:
        report = muzero.grade(run)
        assert (report["mistakes"], report["worst_results"]) == (0, [0, 0])
    else:
        assert muzero.evaluate(run, opponent="uct:simulations=100", episodes=20)["wins"] >= 14


@pytest.mark.long
def test_the_hex_agent_knows_who_wins_after_every_first_move(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/benchmarks")
    from hex_openings import verdicts

    assert verdicts("pretrained/hex", 5)["right"] == 25


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "cartpole", "model": "simulator"},
        {"env": "pendulum", "model": "simulator"},
        {"env": "pendulum", "network.box_policy": "bins"},
        {"env": "tictactoe", "network.layout": "grid", "network.torso": "mlp"},
        {"search.rule": "puct", "search.backend": "mctx"},
        {"env": "pendulum", "model": "stochastic"},
    ],
    ids=lambda changes: "-".join(changes.values()),
)
def test_the_gym_preset_gives_way_to_what_its_own_parts_cannot_go_with(changes):
    assert make_trainer(load_config("gym", changes)).iterations > 0
