import functools
import json
import re
import runpy
import shlex

import jax
import jax.numpy as jnp
import mctx
import nbclient
import nbformat
import pytest

from muzero.config.loading import load_config
from muzero.experiments.spec.source import load_plan
from muzero.experiments.tuning.space import Space
from muzero.search import mctx_api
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
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8").lower())
            assert anchor in [title.replace(" ", "-") for title in titles], anchor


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
    for code in blocks("getting-started.md", "python"):
        exec(code)
    (tmp_path / "a.toml").write_text(blocks("training.md", "toml")[0])
    assert load_config(tmp_path / "a.toml").network.history == 2
    unroll, variants, tuning, slurm = blocks("experiments.md", "toml")
    (tmp_path / "a.toml").write_text(tuning)
    assert len(Space(tmp_path / "a.toml").ranges) == 3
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


def test_the_worked_tree_is_what_search_finds():
    prior, values = jnp.log(jnp.array([[0.6, 0.4]])), jnp.array([0, 0.1, 0.8, 0, 0, 0.6, 0])

    def step(params, key, action, node):
        node = 2 * node + 1 + action
        return mctx.RecurrentFnOutput(
            reward=jnp.zeros(1), discount=jnp.ones(1), prior_logits=prior, value=values[node]
        ), node

    root = mctx.RootFnOutput(prior_logits=prior, value=jnp.zeros(1), embedding=jnp.zeros(1, int))
    plain = functools.partial(mctx.qtransform_by_min_max, min_value=0, max_value=1)
    found = mctx_api.muzero_policy(
        None, jax.random.key(0), root, step, 3, qtransform=plain, dirichlet_fraction=0.0
    ).search_tree.summary()
    text = (ROOT / "docs/how-muzero-works.md").read_text("utf-8")
    for name, visits, q in zip(("left", "right"), *found.visit_counts, *found.qvalues, strict=True):
        assert re.search(rf"─ {name} +N = {visits:.0f}, Q = (.* )?{q:.1f}\n", text)
