import json

import pytest

import muzero
from muzero.config.loading import load_config
from muzero.core.files import read_csv
from muzero.experiments.tuning.space import Space
from muzero.experiments.tuning.study import Study
from muzero.experiments.tuning.trials import Runner
from tests.helpers import ROOT, TINY, command, start, wait_for

RATE = "range.learn.learning_rate = {low = 1e-4, high = 1, log = true}"


def write(folder, text):
    (folder / "a.toml").write_text(f'preset = "cartpole"\n{text}')
    return folder / "a.toml"


class Scripted:
    """An executor whose runs gain one evaluation at each look. Rates near 0.01 score best."""

    pause, width = 0, 2

    def __init__(self, patience=10**6):
        self.running, self.submitted, self.patience = [], 0, patience

    def submit(self, jobs):
        self.running += jobs
        self.submitted += len(jobs)

    def cancel(self, job):
        self.running.remove(job)

    def ended(self):
        if (patience := self.patience - 1) < 0:
            raise KeyboardInterrupt
        self.patience, ended = patience, []
        for job in self.running:
            rate = job.plan.runs["trial"].learn.learning_rate
            job.run("trial").mkdir(exist_ok=True)
            with (log := job.run("trial") / "metrics.jsonl").open("a") as file:
                print(
                    json.dumps({"env_steps": 1, "eval_return": min(rate / 0.01, 0.01 / rate)}),
                    file=file,
                )
            if log.read_text().count("\n") >= 10:
                job.file(".json").write_text('{"inputs": {}}')
                ended.append(job)
        self.running = [job for job in self.running if job not in ended]
        return ended


def test_the_search_finds_the_peak_prunes_and_goes_on_after_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    space = Space(
        write(tmp_path, f"{RATE}\nrange.network.width = {{low = 8, high = 99}}\ntrials = 30")
    )
    with pytest.raises(KeyboardInterrupt):
        Runner(Study(tmp_path / "s.json", space), Scripted(45), tmp_path, False).run()
    before = Study(tmp_path / "s.json", space).trials
    Runner(
        study := Study(tmp_path / "s.json", space), executor := Scripted(), tmp_path, False
    ).run()
    assert [t.state for t in before].count("running") == 2 and len(study.trials) == 30
    assert all(
        old == new or old.state == "running" for old, new in zip(before, study.trials, strict=False)
    )
    assert [t.values for t in before] == [t.values for t in study.trials[: len(before)]]
    best = study.trials[study.best()].values
    assert 0.006 < best["learn.learning_rate"] < 0.016 and type(best["network.width"]) is int
    assert [t.state for t in study.trials].count("pruned") >= 5 and executor.submitted < 52


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[range]", "nothing to tune"),
        ("range.search.simulations = []", "range of search.simulations is empty"),
        ("range.discount = {low = 0.9, high = 0.5}", "is empty"),
        ("range.discount = {low = 0, high = 0.5, log = true}", "above 0"),
        ("range.discount = {low = 0.5, high = 2}", "discount = 2"),
        ("range.discount = {low = 0.5}", "high is missing"),
        ("range.discount = 0.5", "move it to"),
        ("range.discont = [0.5]", "Did you mean 'discount'"),
        ("range.seed = [1, 2]", "cannot be tuned"),
        (f"{RATE}\nseeds = [0]", "must all differ"),
        (f'{RATE}\nenv = ["cartpole", "pendulum"]', "need one scale"),
        (f"{RATE}\nset.monitor.times = 0", "needs evaluations"),
        (f"{RATE}\nmeasure.episods = 3", "'episodes'"),
    ],
)
def test_a_bad_file_is_refused_before_any_trial(tmp_path, text, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.tune(write(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_damaged_or_foreign_study_is_refused_and_left_alone(tmp_path):
    space, path = Space(write(tmp_path, RATE)), tmp_path / "study.json"
    Study(path, space).ask()
    sound = path.read_text()
    for text in (
        sound[:50],
        "[]",
        sound.replace("learning_rate", "rate"),
        sound.replace("running", "complete"),
    ):
        path.write_text(text)
        with pytest.raises(muzero.UserError, match="damaged"):
            Study(path, space)
        assert path.read_text() == text
    path.write_text(sound)
    with pytest.raises(muzero.UserError, match="other ranges"):
        Study(path, Space(write(tmp_path, RATE.replace("1e-4", "1e-5"))))


@pytest.mark.long
def test_a_killed_search_goes_on_and_writes_a_config_that_train_takes(tmp_path):
    tiny = TINY | {"monitor.times": 2, "monitor.episodes": 2}
    keys = [RATE, "trials = 2", "seeds = [7]", "confirm_seeds = [0]", "measure.episodes = 1"]
    keys += [f"set.{key} = {json.dumps(value)}" for key, value in tiny.items()]
    call = ["tune", write(tmp_path, "\n".join(keys)), "--out", tmp_path / "out", "--json"]
    process, study = start(*call, "--workers=1"), tmp_path / "out/study.json"
    wait_for(
        lambda: (study.exists() and "complete" in study.read_text()) or process.poll() is not None
    )
    process.kill()
    process.communicate()
    first = json.loads(study.read_text())["trials"][0]
    code, out, err = command(*call)
    assert code == 0 and "trial 0" not in err, err
    assert json.loads(study.read_text())["trials"][0] == first
    best = load_config(tmp_path / "out/best.toml").learn.learning_rate
    assert {"learn.learning_rate": best} == json.loads(out)["best"]
    rows = read_csv(tmp_path / "out/confirmation/data.csv")
    assert [(row["variant"], row["seed"]) for row in rows] == [("start", "0"), ("tuned", "0")]


def test_the_example_is_valid():
    assert Space(ROOT / "examples/tune.toml").ranges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("range.search.simulations = {low = 2, high = 9}", "search.simulations"),
        ("range.search.seconds = {low = 0.1, high = 1.0}", "search.seconds"),
        ("range.user.size = {low = 2, high = 9}", "no part takes"),
        (f"{RATE}\nset.learn.learning_rate = 0.1", "learn.learning_rate"),
        (f"{RATE}\nscale.cartpole = [5, 5]", "scale"),
    ],
)
def test_a_file_that_would_tune_nothing_is_refused(text, message, tmp_path):
    (tmp_path / "a.toml").write_text(f'preset = "gym"\nenv = "cartpole"\n{text}')
    with pytest.raises(muzero.UserError, match=message):
        Space(tmp_path / "a.toml")


def test_the_best_config_is_the_one_tuned_on_each_task(tmp_path):
    (tmp_path / "a.toml").write_text(
        f'preset = "gym"\nenv = ["cartpole", "pendulum"]\n{RATE}\n'
        "scale = {cartpole = [0, 500], pendulum = [-1000, 0]}"
    )
    values = {"learn.learning_rate": 0.01}
    (tmp_path / "best.toml").write_text(Space(tmp_path / "a.toml").to_toml(values))
    found, wanted = (
        load_config(x, values | {"env": "pendulum"}) for x in (tmp_path / "best.toml", "gym")
    )
    assert found.learn == wanted.learn and found.collect == wanted.collect
