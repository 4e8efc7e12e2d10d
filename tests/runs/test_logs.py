"""Recording loses nothing, and logs are read whole, evenly and as people write them."""

import json
import resource
import runpy
import shutil
import sys
import tracemalloc

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import tomli_w
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import muzero
from muzero.assembly.build import make_trainer
from muzero.config.loading import load_config
from muzero.envs.datasets import Dataset
from muzero.experiments.execution import inputs
from muzero.experiments.execution.inputs import Recorder
from muzero.experiments.spec.plan import read_plan
from muzero.runs import provenance
from tests.helpers import ROOT, TINY, command, python

PAIR, TWO = spaces.Box(-1e9, 1e9, (2,)), spaces.Discrete(2)


def dataset(folder, steps, seen=PAIR, moves=TWO, **fields):
    """One episode, whose observations count its steps."""
    no, counted = np.zeros(steps, bool), np.arange(steps + 1, dtype=np.float32)
    usual = {"observations": np.stack([counted, -counted], 1), "actions": np.arange(steps) % 2}
    usual |= {"rewards": np.ones(steps), "terminations": counted[1:] == steps, "truncations": no}
    storage = MinariStorage.new(folder / "data", seen, moves, jpeg_encoding=False)
    storage.update_episodes([EpisodeBuffer(infos={}, **usual | fields)])
    return folder


def drawn(data, iterations, changes=()):
    trainer = make_trainer(load_config("offline-cloning", {"data": data, **dict(changes)}))
    (collector := trainer.collector).start(np.zeros(2, np.uint32))
    return (collector.collect(None, (), None, None)[1] for _ in range(iterations))


def test_a_million_steps_are_drawn_evenly_in_little_memory(tmp_path):
    data, counts = dataset(tmp_path, 10**6), np.zeros(10)
    next(drawn(dataset_in(tmp_path / "small", 9), 1))  # for the imports
    tracemalloc.start()
    for steps, *_ in drawn(data, 20):
        counts += np.histogram(steps.observation[..., 0], 10, (0, 10**6))[0]
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 4 * (data / "data/main_data.hdf5").stat().st_size
    # 800 pieces give each tenth a standard deviation of 0.01.
    np.testing.assert_allclose(counts / counts.sum(), 0.1, atol=0.04)


def dataset_in(folder, *given, **fields):
    folder.mkdir()
    return dataset(folder, *given, **fields)


def test_each_pass_has_every_step_once_with_its_return_and_history(tmp_path):
    changes = {"collect.envs": 1, "collect.steps": 100, "network.history": 2}
    parts = [x.records for x in drawn(dataset(tmp_path, 700), 7, changes)]
    seen, value, discount, cut = (
        np.concatenate([getattr(x, name) for x in parts])[:, 0]
        for name in ("observation", "value", "discount", "truncated")
    )
    now = seen[:, 0, 0]
    assert sorted(now) == list(range(700))
    np.testing.assert_array_equal(seen[:, 0, 1], np.maximum(now - 1, 0))
    np.testing.assert_allclose(value, 100 * (1 - 0.99 ** (700 - now)), rtol=1e-4)
    np.testing.assert_array_equal(discount == 0, now == 699)
    assert (cut | (discount == 0))[:-1][np.diff(now) != 1].all()


def test_the_logged_return_is_that_of_whole_episodes(tmp_path):
    changes = TINY | {"data": dataset(tmp_path, 300), "collect.steps": 100, "replay.capacity": 800}
    trainer = make_trainer(load_config("offline-cloning", changes | {"replay.warmup": 10**6}))
    row = trainer.iterate(trainer.iterate(trainer.start())[0], range(9))[1]
    assert (row["return"], row["episode_length"]) == (300, 300)


def test_columns_read_as_flat_arrays(tmp_path):
    column = {"rewards": np.arange(7.0)[:, None], "terminations": (np.arange(7) == 6)[:, None]}
    steps = next(drawn(dataset(tmp_path, 7, **column), 1)).records
    assert steps.reward[:7, 0].tolist() == list(range(7)) and steps.discount[6, 0] == 0
    with pytest.raises(muzero.UserError, match=r"rewards have the shape \(7, 2\)"):
        drawn(dataset_in(tmp_path / "wide", 7, rewards=np.ones((7, 2))), 1)


def test_an_action_past_its_bound_is_shown_with_its_step(tmp_path):
    actions = np.zeros((20_000, 1), np.float32)
    actions[17_000] = -2.5
    data = dataset(tmp_path, 20_000, moves=spaces.Box(-2, 3, (1,)), actions=actions)
    with pytest.raises(muzero.UserError, match="at step 17,000: .* -2.5, .* from -2 to 3"):
        drawn(data, 1)


def test_formats_that_cannot_be_read_are_not_called_damaged(tmp_path, monkeypatch):
    frames = np.zeros((4, 40, 40), np.uint8)
    data = dataset(tmp_path, 3, spaces.Box(0, 255, (40, 40), np.uint8), observations=frames)
    metadata = json.loads((file := data / "data/metadata.json").read_text())
    del metadata["jpeg_encoding"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(muzero.UserError, match='"jpeg_encoding": false'):
        drawn(data, 1)
    file.write_text(json.dumps(metadata | {"data_format": "parquet"}))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(muzero.UserError, match="pip install pyarrow"):
        drawn(data, 1)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and more.
@pytest.mark.parametrize("kind", ["npz", "hdf5", "CSV"])
def test_the_example_that_a_refusal_names_converts_a_table(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps, path = np.arange(8), tmp_path / f"steps.{kind}"
    table = {"observations": steps[:, None] * [1.0, 2], "actions": steps % 3, "rewards": steps / 2}
    table |= {"terminals": steps == 2, "timeouts": steps == 7}
    if kind == "npz":
        np.savez(path, **table)
    elif kind == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(table)
    else:
        rows = [f"{i}.0,{2 * i}.0,{i % 3},{i / 2},{i == 2},{int(i == 7)}" for i in steps]
        header = "\ufeffObservations_0,Observations_1,Actions,Rewards,Terminals,Timeouts"
        path.write_text("\r\n".join([header, *rows, "", ""]))
    with pytest.raises(muzero.UserError, match="examples/convert_table.py"):
        Dataset(str(path))
    runpy.run_path(ROOT / "examples/convert_table.py")["convert"](str(path), "table-v0")
    first, second = Dataset("table-v0").trajectories()
    assert (first.terminated, first.rewards.tolist()) == (True, [0, 0.5, 1])
    assert (second.terminated, second.observations[:, 1].tolist()) == (False, [6, 8, 10, 12, 14])
    assert next(drawn("table-v0", 1)).records.action.max() == 2


class Gauges(gym.Env):
    observation_space = spaces.Dict([("speed", spaces.Discrete(2)), ("fuel", spaces.Discrete(2))])
    action_space = TWO

    def reset(self, *, seed=None, options=None):
        return {"speed": 1, "fuel": 0}, {}

    def step(self, action):
        return {"speed": 0, "fuel": 1}, float(action), True, False, {}


@pytest.mark.long
def test_a_run_remembers_its_spaces(tmp_path):
    muzero.record("random", Gauges, episodes=4, out=tmp_path / "logs")
    run, seen = tmp_path / "run", {"speed": 1, "fuel": 0}
    muzero.train("offline-cloning", run, overrides=TINY | {"data": tmp_path / "logs"})
    shutil.rmtree(tmp_path / "logs")
    turned = type(
        "Turned", (Gauges,), {"observation_space": spaces.Dict([("fuel", TWO), ("speed", TWO)])}
    )
    alone, in_env = muzero.load(run), muzero.load(run, turned)
    assert alone.task.encode(seen).tolist() == in_env.task.encode(seen).tolist() == [0, 1, 1, 0]
    other = type("Other", (Gauges,), {"observation_space": spaces.Dict(speed=TWO, oil=TWO)})
    with pytest.raises(muzero.UserError, match="has the keys .*oil.* trained on .*fuel"):
        muzero.load(run, other)


KILLS = """
import os, random, signal, sys, time
from muzero.api.record import record
random.seed(0)
for number in range(20):
    out = f"{os.environ['OUT']}/{number}"
    if not (child := os.fork()):
        try:
            record("random", "gym:CartPole-v1", out=out, episodes=10**5)
        finally:
            os._exit(1)
    while not os.path.exists(f"{out}/data/metadata.json"):
        assert not os.waitpid(child, os.WNOHANG)[0]
        time.sleep(0.005)
    time.sleep(random.random() * 0.1)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""


def test_killed_recordings_keep_their_finished_episodes(tmp_path):
    python("import minari, h5py\n" + KILLS, OUT=str(tmp_path))
    for number in range(20):
        episodes = list((data := Dataset(str(tmp_path / str(number)))).trajectories())
        assert sum(len(x.rewards) for x in episodes) == data.steps > 0
        assert len(list(minari.MinariDataset(data.folder))) == len(episodes)


def test_a_full_disk_keeps_the_finished_episodes(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    given = ("record", "random", "--env=gym:Acrobot-v1", f"--out={tmp_path}/logs")
    code, _, said = command(*given, preexec_fn=limit)
    kept = len(list(Dataset(f"{tmp_path}/logs").trajectories()))
    assert (code, said.count("\n")) == (2, 1) and f"holds the {kept} finished" in said


def test_a_second_recording_into_one_folder_is_refused(tmp_path):
    class Meddles(Gauges):
        def step(self, action):
            with pytest.raises(muzero.UserError, match="another process|never overwrites"):
                muzero.record("random", Gauges, out=tmp_path)
            return super().step(action)

    assert muzero.record("random", Meddles, episodes=2, out=tmp_path)["steps"] == 2


@pytest.mark.usefixtures("jobs_in_this_process")
def test_an_experiment_makes_its_missing_dataset_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = {"preset": "cartpole", "set": TINY, "episodes": 3, "random_moves": 0.5}
    source = {"question": "?", "preset": "offline-cloning", "env": "cartpole", "seeds": 1}
    source |= {"set": TINY | {"data": "logs/Mixed"}, "datasets": {"logs/Mixed": recipe}}
    (tmp_path / "a.toml").write_text(tomli_w.dumps(source))
    muzero.experiment("a.toml", "res")
    shutil.rmtree("logs/Mixed")
    assert muzero.reproduce("res")["agrees"] and Dataset("logs/Mixed").episodes == 3


def test_jobs_go_stale_by_the_libraries_that_results_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", sys)
    noted = Recorder(ROOT).snapshot(read_plan(ROOT / "results/pruning/config.toml"))
    monkeypatch.setattr(provenance, "version", lambda name: "0")
    assert "the version of dm-control has changed" in inputs.changes(noted)
