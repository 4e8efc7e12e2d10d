import json
import re
import runpy
import shlex

import nbclient
import nbformat
import pytest

from muzero.config.loading import load_config
from muzero.envs.datasets import Dataset
from muzero.experiments.spec.source import load_plan
from muzero.experiments.tuning.space import Space
from tests.helpers import ROOT, command

PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )


def test_the_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs/reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.long
def test_an_own_environment_and_own_parts_work_as_described(tmp_path):
    pages = ("environments.md", "extending.md")
    for code in (code for page in pages for code in blocks(page, "python")):
        (tmp_path / code.split()[1]).write_text(code)
    lines = [line.strip() for page in pages for line in blocks(page, "sh")]
    lines[2] += " --set targets.value=py:one_step:make"
    analyzed, trained, regularised, ruled = (
        command(*shlex.split(line)[1:], "--json", cwd=tmp_path) for line in lines
    )
    assert regularised[0] == 0, regularised[2]
    assert "entropy_loss" in (tmp_path / "runs/cartpole-0/metrics.jsonl").read_text()
    assert json.loads(analyzed[1])["move"] == "2"
    assert trained[0] == 0, trained[2]
    report = json.loads(ruled[1])
    assert report["move"] == "a3" and min(move["visits"] for move in report["moves"]) == 1


def test_the_python_and_toml_examples_work(tmp_path):
    for code in blocks("python.md", "python"):
        exec(code)
    (tmp_path / "a.toml").write_text(blocks("training.md", "toml")[0])
    assert load_config(tmp_path / "a.toml").network.history == 2
    (tmp_path / "a.toml").write_text(blocks("tuning.md", "toml")[0])
    assert len(Space(tmp_path / "a.toml").ranges) == 3
    unroll, variants, slurm = blocks("experiments.md", "toml")
    for text, count in ((unroll + slurm, 3), (variants, 4)):
        (tmp_path / "a.toml").write_text(text)
        assert len(load_plan(tmp_path / "a.toml").variants) == count


@pytest.mark.long
def test_the_tutorial_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", 4)
    notebook.cells[1].source += "\nSTEPS, EPISODES, SEEDS = 1000, 2, 1"
    nbclient.NotebookClient(notebook, timeout=900).execute(cwd=tmp_path)
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 3
    assert any("<iframe" in data.get("text/html", "") for data in shown)
    assert r"\lambda" in (tmp_path / "tutorial/paper/table.tex").read_text()


def test_arrays_become_a_dataset_as_described(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.warns(UserWarning):  # Minari asks for an author, a description and more.
        exec(blocks("offline.md", "python")[0])
    assert next(Dataset("my-logs-v0").trajectories()).rewards.sum() == 5
