import errno
import json
import os
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

import muzero
from muzero.config.loading import load_config, parse_assignments
from muzero.core.files import locked, read_text
from muzero.runs.storage import arrays
from tests import toys
from tests.helpers import TINY, command, interrupt_at, sets, start, wait_for


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def curves(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) | {"wall_seconds": 0, "eval_seconds": 0} for line in lines]


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_run_holds_what_is_promised(tiny_run):
    summary = json.loads((tiny_run / "summary.json").read_text())
    assert {
        "format_version",
        "wall_seconds",
        "params_sha256",
        "versions",
        "commit",
        "device",
    } < summary.keys()
    assert summary["env_steps"] == 400
    assert load_config(tiny_run / "config.toml") == load_config("cartpole", TINY)
    assert (tiny_run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert b"policy_loss" in next(tiny_run.glob("events.out.tfevents.*")).read_bytes()


@pytest.mark.long
def test_stopped_killed_and_resumed_equals_uninterrupted(tmp_path):
    train = ["train", "cartpole", "--json", *sets(TINY | {"steps": 8_000, "monitor.times": 5})]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    wanted = json.loads(command(*train, "--out", whole)[1])
    log = broken / "metrics.jsonl"
    for i, number in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGKILL)):
        process = start(*train, "--out", broken, *["--resume"] * (i > 0))
        wait_for(lambda i=i: log.exists() and log.read_text().count("\n") > 20 * (i + 1))
        process.send_signal(number)
        _, err = process.communicate()
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number and "--resume" in err
            assert 0 < json.loads((broken / "summary.json").read_text())["env_steps"] < 8_000
    found = json.loads(command(*train, "--out", broken, "--resume")[1])
    assert found["params_sha256"] == wanted["params_sha256"]
    assert curves(broken) == curves(whole)


@pytest.mark.parametrize(
    ("changes", "resume", "complaint"),
    [
        ({}, False, "already holds a run"),
        ({"network.width": 9}, True, "network.width was 8, not 9"),
        ({"steps": 200}, True, "already taken 400"),
    ],
)
def test_a_run_is_never_overwritten(run, changes, resume, complaint):
    before = files(run)
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.train("cartpole", run, overrides=TINY | changes, resume=resume)
    assert files(run) == before


def test_a_folder_in_use_is_refused(tmp_path):
    with locked(tmp_path), pytest.raises(muzero.UserError, match="another process"):
        muzero.train("cartpole", tmp_path, overrides=TINY)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-3] + b"bad"])
def test_damage_is_noticed(run, damage):
    for path in run.glob("*.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(muzero.UserError, match="weights.safetensors is damaged"):
        muzero.load(run)
    with pytest.raises(muzero.UserError, match="checkpoint.safetensors is damaged"):
        muzero.train("cartpole", run, overrides=TINY, resume=True)


def test_a_full_disk_keeps_the_last_checkpoint(run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = files(run)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(muzero.UserError, match="No space left"):
        arrays.save(run / "checkpoint.safetensors", {"x": np.ones(1)}, keep_as=run / "previous")
    assert files(run) == before


def test_a_nan_loss_stops_the_run_and_keeps_the_last_checkpoint(run, monkeypatch):
    before = files(run)
    monkeypatch.setattr("muzero.training.trainer.schedule", lambda *_: float("nan"))
    with pytest.raises(muzero.UserError, match="loss became NaN"):
        muzero.train("cartpole", run, overrides=TINY | {"steps": 800}, resume=True)
    assert all(files(run)[name] == before[name] for name in before if name.endswith("safetensors"))


def test_nan_from_the_environment_is_named(tmp_path):
    with pytest.raises(muzero.UserError, match="NanCoin-v0 returned a NaN or infinite reward"):
        muzero.train("gym", tmp_path, overrides=TINY | {"env": "gym:tests.toys:NanCoin-v0"})


def test_a_gymnasium_run_resumes(tmp_path, monkeypatch):
    changes = TINY | {"env": "gym:CartPole-v1"}
    interrupt_at(3, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        muzero.train("cartpole", tmp_path, overrides=changes)
    muzero.train("cartpole", tmp_path, overrides=changes, resume=True)
    assert [row["env_steps"] for row in curves(tmp_path)] == list(range(40, 401, 40))


def test_weights_that_do_not_fit_are_refused(tiny_run):
    with pytest.raises(muzero.UserError, match="trained on cartpole, do not fit gym:Acrobot-v1"):
        muzero.load(tiny_run, "gym:Acrobot-v1")
    with pytest.raises(muzero.UserError, match=r"shape \(4,\)"):
        muzero.load(tiny_run).act([0.0, 1.0])


@pytest.mark.parametrize(
    ("preset", "changes", "complaint"),
    [
        ("cartpol", {}, "Did you mean 'cartpole'"),
        ("cartpole", {"search.simulatons": 4}, "Did you mean 'search.simulations'"),
        ("cartpole", {"simulations": 4}, "Did you mean 'search.simulations'"),
        ("cartpole", {"search.simulations": 0}, "search.simulations = 0"),
        ("cartpole", {"discount": float("nan")}, "discount"),
        ("cartpole", {"replay.capacity": 10**12}, "Lower replay.capacity"),
        (
            "cartpole",
            {"search.simulations": 10**6, "collect.envs": 10**4, "replay.capacity": 10**6},
            "GB of memory",
        ),
        ("cartpole", {"search.rollout_weight": 0.5}, "needs model = 'simulator'"),
        ("cartpole", {"network.encoding": "signs"}, "needs two players"),
        ("cartpole", {"network.torso": "resnet"}, "needs a grid"),
        ("cartpole", {"network.torso": "py:math:sqrt"}, "the torso py:math:sqrt fails"),
        ("cartpole", {"devices": 2}, "JAX sees"),
        ("gym", {"model": "simulator", "env": "py:tests.toys:Sealed"}, "cannot be copied"),
        ("gym", {"env": "gym:tests.toys:UnboundedAim-v0"}, "unbounded"),
        ("gym", {"env": "gym:tests.toys:Words-v0"}, "Text"),
        ("hex", {"network.value_prefix": True}, "needs model = 'learned'"),
        ("hex", {"network.history_actions": True}, "needs one player"),
        ("hex-alphago", {"replay.reanalyse": 1}, "needs self-play"),
        ("cartpole", {"network.layout": "grid"}, "needs a board"),
        ("hex", {"network.layout": "grid"}, "needs model = 'learned'"),
        ("cartpole", {"network.torso": "conv"}, "needs images"),
        ("cartpole", {"search.truth": "all"}, "a key of diagnosis"),
        ("cartpole", {"search.rule": "py:builtins:str"}, "expected a muzero.Rule"),
        ("pendulum", {"model": "simulator", "search.rollout_weight": 1}, "discrete actions"),
        ("hex", {"search.backend": "mctx", "search.expand_after": 3}, "backend = 'native'"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(tmp_path, preset, changes, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.train(preset, tmp_path / "run", overrides=changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "mine.toml"
    path.write_bytes(
        '# café\r\nPreset = "CartPole"\r\n\r\n[Search]\r\nRule = "PUCT"\r\n'.encode(encoding)
    )
    assert load_config(path) == load_config("cartpole", {"search.rule": "puct"})


def test_a_wrong_key_in_a_file_names_the_file(tmp_path):
    (tmp_path / "mine.toml").write_text('preset = "cartpole"\n\n[search]\nc_scale = -1\n')
    with pytest.raises(muzero.UserError, match="mine.toml: search.c_scale"):
        load_config(tmp_path / "mine.toml")


def test_a_checkpoint_of_another_run_is_refused(run):
    config = run / "config.toml"
    config.write_text(config.read_text().replace("seed = 0", "seed = 1"))
    with pytest.raises(muzero.UserError, match="from another run: its seed was 0, not 1"):
        muzero.train(run, run, resume=True)


def test_unusable_lines_of_metrics_are_skipped(run):
    before = curves(run)
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b'{"loss": 1}\n[1]\n{"env_steps": 40, "loss": "x"}\n\xff{"env\n' + bytes(99))
    muzero.train(run, run, resume=True)
    assert curves(run) == before


@pytest.mark.long
def test_a_state_with_no_legal_action_stops_training_and_play(tmp_path):
    class Stuck(toys.Table):
        def legal(self, state):
            return np.array([True, True]) & (state < 205)

    env = Stuck({i: [(min(i + 1, 210), 0, 1)] * 2 for i in range(211)}, 1, 300)
    with pytest.raises(muzero.UserError, match="no action is legal"):
        muzero.evaluate("random", env)
    with pytest.raises(muzero.UserError, match="no action is legal"):
        muzero.train("cartpole", tmp_path, env=env, overrides=TINY | {"steps": 900})


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 1500 + "]" * 1500,
        "a." * 900 + "b = 1",
        "seed = " + "7" * 6000,
        "a = 0x" + "f" * 6000,
        "a = {" + "b." * 1200 + "c = 1}",
        '"' + "a." * 1200 + 'b" = 1',
    ],
    ids=range(6),
)
def test_absurd_toml_is_refused(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(muzero.UserError):
        load_config(tmp_path / "mine.toml")
    with pytest.raises(muzero.UserError):
        load_config("cartpole", parse_assignments([text]))


def test_any_text_reads_back(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(100):
        text = "# " + "".join(random.choice(list("éß±§…“Гл消😀σ√עبไ"), random.integers(6)))
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            (tmp_path / "a").write_bytes(text.encode(encoding))
            assert read_text(tmp_path / "a") == text


def test_a_replay_must_fit_the_accelerator_and_not_only_the_host(tmp_path, monkeypatch):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**30, "bytes_in_use": 2**29})
    monkeypatch.setattr("jax.local_devices", lambda: [device])
    with pytest.raises(muzero.UserError, match=r"the replay needs .* 0\.5 GB is free"):
        muzero.train("cartpole", tmp_path / "run", overrides={"replay.capacity": 15_000_000})
