import json
import os
import shutil
import signal
import subprocess
from contextlib import nullcontext
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import muzero
from muzero.config import loading
from muzero.core.files import read_csv
from muzero.envs.datasets import Dataset
from muzero.experiments.execution.jobs import folder_name
from muzero.experiments.spec.datasets import make_missing
from muzero.experiments.spec.plan import Recipe, read_plan
from muzero.experiments.spec.source import load_plan
from tests.helpers import ROOT, TINY, command, start, wait_for

PLANNERS = """question = "Does <b>depth</b> help?"
env = "cartpole"
seeds = [3, 4]
measure.episodes = 2

[[variant]]
name = "=look|ahead $"
planner = "alphabeta"
grid.depth = [1, 5]
"""


def training(preset, rest, **changes):
    lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in (TINY | changes).items())
    return f'question = "?"\npreset = "{preset}"\n{rest}\n[set]\n{lines}\n'


def write(folder, text):
    (folder / "trial.toml").write_text(text)
    return folder / "trial.toml"


def done(out):
    return {p: p.stat().st_mtime_ns for p in out.with_name(out.name + ".runs").glob("jobs/*.json")}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    muzero.experiment(write(folder, PLANNERS), folder / "results")
    return folder / "results"


def test_results_hold_every_seed_and_users_text_stays_text(stored):
    assert {p.name for p in stored.iterdir()} == {
        "README.md",
        "config.toml",
        "data.csv",
        "figure.png",
        "summary.json",
        "table.tex",
    }
    rows = read_csv(stored / "data.csv")
    assert [(row["variant"][-7:], row["seed"]) for row in rows] == [
        (f"depth={d}", s) for d in "15" for s in "34"
    ]
    direct = muzero.evaluate("alphabeta:depth=5", "cartpole", episodes=2, seed=4)
    assert float(rows[-1]["return"]) == direct["mean_return"]
    assert "\n'=look" in (stored / "data.csv").read_text()
    readme = (stored / "README.md").read_text()
    assert r"\<b\>" in readme and r"=look\|ahead" in readme
    assert not any(str(stored.parent).encode() in path.read_bytes() for path in stored.iterdir())


def test_results_are_not_overwritten_unasked(stored):
    with pytest.raises(muzero.UserError, match="--overwrite"):
        muzero.experiment(stored.parent / "trial.toml", stored)
    with pytest.raises(muzero.UserError, match="would be overwritten"):
        muzero.reproduce(stored, stored)


@pytest.mark.long
def test_reproduce_agrees_from_the_folder_alone_and_disagrees_once_it_is_tampered_with(
    stored, tmp_path
):
    copy = shutil.copytree(stored, tmp_path / "copy")
    verdict = muzero.reproduce(copy, tmp_path / "new")
    assert verdict["agrees"] and verdict["check"] == "equality"

    lines = (copy / "data.csv").read_text().splitlines()
    name, seed, value, *rest = lines[1].split(",")
    lines[1] = ",".join([name, seed, str(float(value) + 0.1), *rest])
    (copy / "data.csv").write_text("\n".join(lines))
    code, out, _ = command("reproduce", copy, "--out", tmp_path / "new", "--seeds=1")
    assert code == 1 and out.count("DIFFERS") == 1 and "Checked for equality" in out

    summary = json.loads((copy / "summary.json").read_text())
    summary["made_by"][0] |= {"source": "other", "commit": "c0ffee"}
    summary["made_by"][0]["versions"]["jax"] = "0.1"
    (copy / "summary.json").write_text(json.dumps(summary))
    verdict = muzero.reproduce(copy, tmp_path / "new", variant="=LOOK|ahead $ depth=1", seeds=1)
    assert (verdict["agrees"], verdict["conclusive"], verdict["check"]) == (True, False, "spread")
    assert verdict["differences"] == ["jax", "source"] and "Commit c0ffee" in verdict["note"]
    assert {row["variant"][-1] for row in verdict["rows"]} == {"1"}
    low, high = verdict["rows"][0]["allowed"]
    assert low < verdict["rows"][0]["new"] < high


@pytest.mark.long
def test_a_killed_experiment_goes_on_and_a_failed_run_stops_no_other(tmp_path):
    variants = '[[variant]]\nname = "sound"\n[[variant]]\nname = "faulty"\n'
    variants += 'env = "gym:tests.toys:NanCoin-v0"'
    file, out = (
        write(tmp_path, training("cartpole", f"seeds = 2\nmeasure.episodes = 1\n{variants}")),
        tmp_path / "out",
    )
    process = start("experiment", file, "--out", out, "--workers=1")
    wait_for(lambda: done(out) or process.poll() is not None)
    process.kill()
    process.communicate()
    before = done(out)
    assert len(before) == 1
    code, text, _ = command("experiment", file, "--out", out, "--json")
    assert code == 1 and before.items() < done(out).items()
    assert ["NaN" in failure["error"] for failure in json.loads(text)["failed"]] == [True, True]
    assert [(row["variant"], row["seed"]) for row in read_csv(out / "data.csv")] == [
        ("sound", "0"),
        ("sound", "1"),
    ]


@pytest.mark.long
@pytest.mark.usefixtures("jobs_in_this_process")
def test_an_experiments_own_runs_play_a_round_robin(tmp_path):
    rest = """seeds = 1
measure = {what = "elo", episodes = 6}
report.anchors = ["random"]
[[variant]]
name = "net"
play.search = ["none", "gumbel"]
[[variant]]
planner = "random"
[[variant]]
planner = "alphabeta"
"""
    summary = muzero.experiment(
        write(tmp_path, training("hex", rest, env="tictactoe")), tmp_path / "out"
    )
    elo = {row["variant"]: row["elo"][0] for row in summary["table"]}
    assert elo["random"] == 0 and max(elo, key=elo.get) == "alphabeta"
    assert len(read_csv(tmp_path / "out/matches.csv")) == 6
    assert len(list((tmp_path / "out.runs").glob("*/weights.safetensors"))) == 1
    verdict = muzero.reproduce(tmp_path / "out", tmp_path / "new", variant="random")
    assert verdict["agrees"] and any(
        row["figure"] == "score against alphabeta" for row in verdict["rows"]
    )


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        (
            '[[variant]]\nname="a"\n[[variant]]\nname="b"\nset.search.simulatons=1',
            "in variant 'b'.*'search.simulations'",
        ),
        ("[grid]\nsearch.simulations = [4, 0]", "search.simulations = 0"),
        ("[grid]\nsearch.simulations = []", "no values"),
        ('[[variant]]\nplanner = "uct:c=-1"', "c = '-1'"),
        ('[[variant]]\nplay.search = "pcut"', "search = .pcut"),
        ('env = "cartpol"', "Did you mean 'cartpole'"),
        ('measure.env = "tictactoe"', "do not fit tictactoe"),
        ("measure.episods = 3", "'episodes'"),
        ('measure.what = "elo"', "needs a game"),
        ('report.baseline = "cartpol"', "unknown baseline.*'cartpole'"),
        ("report.scale.hex = [0, 1]", "unknown environment in report.scale"),
        ("seeds = [1, 1]", "none twice"),
        ("seeds = 1000000000", "over the limit"),
        (
            "[grid]\n" + "".join(f"k{i} = {list(range(10))}\n" for i in range(9)),
            "1,000,000,000 points",
        ),
        ('slurm.partition = "a\\n#SBATCH --wrap=x"', "slurm.partition"),
        ('[[variant]]\nname = "a"\n[[variant]]\nname = "a"', "two variants"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_before_any_run(tmp_path, rest, complaint):
    file = write(tmp_path, f'question = "?"\npreset = "cartpole"\n{rest}')
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.experiment(file, tmp_path / "out", executor="never reached")
    assert list(tmp_path.iterdir()) == [file]


def test_a_dry_run_lists_the_work_and_writes_nothing(tmp_path):
    file = write(tmp_path, training("cartpole", "seeds = 2\ngrid.discount = [0.9, 0.8]"))
    jobs = muzero.experiment(file, tmp_path / "out", dry_run=True)["jobs"]
    assert [(job["job"], job["seed"]) for job in jobs] == [
        (f"discount={d}", s) for s in (0, 1) for d in (0.9, 0.8)
    ]
    assert list(tmp_path.iterdir()) == [file]


def test_a_dry_run_makes_no_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rest = 'env = "cartpole"\ndatasets.logs.preset = "cartpole"'
    file = write(tmp_path, training("offline", rest, data="logs"))
    assert muzero.experiment(file, dry_run=True)["jobs"] and list(tmp_path.iterdir()) == [file]


def test_a_dataset_can_hold_the_episodes_of_a_training_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"steps": 600, "replay.warmup": 500, "learn.updates": 1, "monitor.times": 0}
    make_missing({"logs": Recipe(preset="gym", set=keys, episodes="training")})
    logged = list(Dataset("logs").trajectories())
    muzero.train("gym", "run", overrides=keys)
    row = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert len(logged) == row["episodes"] > 10
    env = gymnasium.make("CartPole-v1").unwrapped
    for seen, actions, *_ in logged:
        env.reset()
        env.state = seen[0]
        assert np.allclose([env.step(a)[0] for a in actions], seen[1:], atol=1e-3)
    with pytest.raises(muzero.UserError, match="runs in Python"):
        make_missing({"other": Recipe(preset="cartpole", episodes="training")})


def test_a_key_must_apply_to_some_variant(tmp_path):
    text = 'question = "?"\npreset = "cartpole"\nset.search.c_init = 2\ngrid.search.rule = '
    runs = load_plan(write(tmp_path, text + '["gumbel", "puct"]')).runs.values()
    assert [run.stored()["search"].get("c_init") for run in runs] == [None, 2]
    with pytest.raises(muzero.UserError, match="c_init = 2.0 is a key of PUCT"):
        load_plan(write(tmp_path, text + '["gumbel"]'))


def test_a_stored_plan_needs_no_preset(tmp_path, monkeypatch):
    plan = load_plan(write(tmp_path, training("cartpole-puct", "")))
    (tmp_path / "config.toml").write_text(plan.to_toml())
    monkeypatch.setattr(loading, "PRESETS", tmp_path / "gone")
    assert read_plan(tmp_path / "config.toml") == plan


@pytest.fixture
def slurm(tmp_path_factory):
    if not (shutil.which("slurmctld") and shutil.which("munged") and os.geteuid() == 0):
        pytest.skip("needs root and Debian's slurmctld, slurmd, slurm-client and munge")
    folder = tmp_path_factory.mktemp("slurm")
    env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def client(*arguments):
        return subprocess.run(
            arguments, env=os.environ | env, capture_output=True, text=True
        ).stdout

    with subprocess.Popen(["bash", ROOT / "tests/slurm.sh", folder]) as cluster:
        try:
            wait_for(lambda: (folder / "ready").exists() or cluster.poll() is not None, 60)
            assert cluster.poll() is None, "Slurm did not start"
            yield env, client
        finally:
            cluster.terminate()


def release(client, job):
    """Slurm holds a requeued job back for two minutes, unless told otherwise."""
    wait_for(lambda: client("squeue", "-h", "-j", job, "-o", "%T").strip() == "PENDING")
    # The node refuses a job that starts again within the second in which it was killed.
    client("scontrol", "update", f"job={job}", "StartTime=now+3")


@pytest.mark.long
def test_under_slurm_a_preempted_job_resumes_and_a_killed_call_goes_on(tmp_path, slurm):
    env, client = slurm
    text = training("cartpole", "seeds = 2\nmeasure.episodes = 1\nslurm.parallel = 1", steps=8_000)
    call = ["experiment", write(tmp_path, text), "--out", tmp_path / "out", "--executor=slurm"]
    process = start(*call, env=env)
    wait_for(lambda: done(tmp_path / "out") or process.poll() is not None)
    process.send_signal(signal.SIGKILL)
    assert (before := done(tmp_path / "out")), process.communicate()
    wait_for(lambda: any(p.stat().st_size for p in tmp_path.glob("out.runs/*seed1/metrics.jsonl")))
    (job,) = client("squeue", "-h", "-t", "running", "-o", "%i").split()
    client("scontrol", "requeue", job)
    (summary,) = (folder / "summary.json" for folder in tmp_path.glob("out.runs/*seed1"))
    wait_for(summary.exists)
    assert not json.loads(summary.read_text())["finished"]

    process = start(*call, env=env)
    release(client, job)
    process.wait(600)
    assert process.returncode == 0, process.communicate()
    assert before.items() < done(tmp_path / "out").items()
    assert len(list(tmp_path.glob("out.runs/slurm/*_submission.sh"))) == 1
    assert muzero.reproduce(tmp_path / "out", tmp_path / "local")["agrees"]


SLOW_AT_FIRST = """import os, time, gymnasium

def make():
    def wait(reward):
        time.sleep(0.2 * ("SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ))
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), wait)
"""


@pytest.mark.long
def test_under_slurm_a_job_that_nears_its_time_limit_saves_and_resumes(tmp_path, slurm):
    env, client = slurm
    (tmp_path / "slow.py").write_text(SLOW_AT_FIRST)
    rest = "seeds = 1\nmeasure.episodes = 1\nslurm.minutes = 2"
    text = training("cartpole", rest, steps=1000, env="py:slow:make")
    call = ["experiment", write(tmp_path, text), "--out=out", "--executor=slurm"]
    process = start(*call, env=env, cwd=tmp_path)
    wait_for(lambda: list(tmp_path.glob("out.runs/*/summary.json")) or process.poll() is not None)
    (summary,) = tmp_path.glob("out.runs/*/summary.json")
    saved = json.loads(summary.read_text())
    assert not saved["finished"]
    before = (summary.parent / "metrics.jsonl").read_text()
    job = next(tmp_path.glob("out.runs/jobs/*.slurm")).read_text()
    release(client, job)
    process.wait(600)
    assert process.returncode == 0, process.communicate()
    assert (summary.parent / "metrics.jsonl").read_text().startswith(before)
    assert json.loads(summary.read_text())["env_steps"] == 1000 > saved["env_steps"] > 0
    logs = "".join(path.read_text() for path in tmp_path.glob("out.runs/slurm/*_log.*"))
    assert "SIGUSR2" in logs and "Requeued" in logs


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("set.devices = 2\nslurm.gpus = 2", None),
        ("set.devices = 2\nslurm.gpus = 1", "slurm.gpus = 1"),
        ("set.replay.capacity = 10_000_000_000\nslurm.memory_gb = 4000", None),
        ("set.replay.capacity = 100_000_000\nslurm.memory_gb = 1", "Lower replay.capacity"),
    ],
)
def test_a_slurm_job_is_checked_against_what_it_will_have(tmp_path, keys, complaint):
    file = write(tmp_path, f'question = "?"\npreset = "cartpole"\n{keys}')
    with pytest.raises(muzero.UserError, match=complaint) if complaint else nullcontext():
        assert muzero.experiment(file, executor="slurm", dry_run=True)["jobs"]
    if not complaint:
        with pytest.raises(muzero.UserError):
            muzero.experiment(file, dry_run=True)


def test_names_in_other_scripts_get_folders_of_their_own():
    names = ["Глубина", "消融", "😀", "🎲", "я" * 200, "я" * 201]
    folders = list(map(folder_name, names))
    assert len(set(folders)) == len(names) and folders[:2] == names[:2]
    assert folder_name("max_depth 2.5") == "max-depth-2.5" and len(folders[-1].encode()) < 200


def test_a_plan_with_many_positions_reads_back(tmp_path):
    plan = load_plan(write(tmp_path, PLANNERS))
    measure = plan.variants[0].measure.model_copy(update={"positions": ["4453" * 9] * 30_000})
    plan = plan.subset([plan.variants[0].model_copy(update={"measure": measure})], [0])
    (tmp_path / "config.toml").write_text(plan.to_toml())
    assert (tmp_path / "config.toml").stat().st_size > 2**20
    assert read_plan(tmp_path / "config.toml") == plan == load_plan(tmp_path / "config.toml")
