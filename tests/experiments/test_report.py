"""Tables, claims and figures from stored data, and the judging of a rerun."""

import shutil
import xml.etree.ElementTree as ET

import pytest
from scipy import stats

import muzero
from muzero.core.files import read_csv
from muzero.core.formatting import _column, as_markdown, latex_table
from muzero.experiments.reproduce import figures_of, judge
from muzero.experiments.results.data import Results, read_results
from muzero.experiments.results.folder import write_results
from muzero.experiments.spec.source import load_plan
from tests.helpers import ROOT

GRID = """question = "# Is __this__ $x$ text?"
planner = "uct"
seeds = %d
grid = {env = ["cartpole", "pendulum"], c = [1, 2, 3]}
report = {baseline = "c=1", scale = {cartpole = [0, 100], pendulum = [-1000, 0]}}
"""
RECORD = {"failed": [], "made_by": [], "job_seconds": 1}


def stored(folder, seeds=5, text=GRID):
    """Seeds differ widely. On each, c=2 is about 1 better than c=1, and c=3 only now and then."""
    (folder.parent / "a.toml").write_text(text % seeds)
    plan, gains = (
        load_plan(folder.parent / "a.toml"),
        {1: [0] * 5, 2: [1, 1.1, 0.9, 1, 1.2], 3: [9, -4, 3, -2, 1]},
    )
    rows = [
        {"variant": v.name, "seed": s, "return": 20 * s + gains[v.grid["c"]][s], "ms_per_move": 1}
        for v in plan.variants
        for s in plan.seeds
    ]
    return write_results(folder, Results(plan, rows, [], [], RECORD))


def test_differences_are_paired_and_a_finding_claims_only_what_is_supported(tmp_path):
    summary = stored(tmp_path / "r")
    gaps = [1, 1.1, 0.9, 1, 1.2]
    wanted = [1.04, *stats.ttest_1samp(gaps, 0).confidence_interval()]
    assert "difference" not in summary["table"][0]
    assert summary["table"][1]["difference"] == pytest.approx(wanted)
    readme = (tmp_path / "r/README.md").read_text()
    assert "Better than env=cartpole c=1: env=cartpole c=2, by 1.04" in readme
    assert "c=3, by" not in readme and r"\# Is \_\_this\_\_ \$x\$ text?" in readme
    # Of 0, .2, .4, .6, .8 and 1, 1.02, 1.04, 1.06, 1.08, two are cut off at either end.
    assert summary["overall"]["c=1"][0] == pytest.approx((0.4 + 0.6 + 0.8 + 1 + 1.02 + 1.04) / 6)
    assert {(row["env"], row["c"]) for row in read_csv(tmp_path / "r/data.csv")} == {
        (env, c) for env in ("cartpole", "pendulum") for c in "123"
    }


def test_one_seed_gives_no_interval_and_no_verdict(tmp_path):
    assert stored(tmp_path / "r", 1)["table"][2]["return"] == [9, None, None]
    readme = (tmp_path / "r/README.md").read_text()
    assert "no interval and no verdict" in readme and "95%" not in readme and "Better" not in readme


def test_without_a_baseline_the_highest_mean_is_not_called_the_best(tmp_path):
    stored(tmp_path / "r", text=GRID.replace('baseline = "c=1", ', ""))
    assert "No variant is shown to be the best" in (tmp_path / "r/README.md").read_text()


def test_several_folders_make_one_report_and_stay_as_they_are(tmp_path):
    folders = [ROOT / "results/cartpole-efficient", ROOT / "results/pendulum-seeds"]
    baseline = "pendulum-seeds: network.box_policy=bins"
    before = [path.read_bytes() for folder in folders for path in folder.iterdir()]
    found = muzero.report(folders, tmp_path, format="SVG", baseline=baseline)
    assert before == [path.read_bytes() for folder in folders for path in folder.iterdir()]
    assert [row["variant"].split(":")[0] for row in found["table"]] == [
        f.name for f in (*folders, folders[1])
    ]
    _, gaussian, bins = found["table"]
    assert gaussian["difference"][0] == pytest.approx(gaussian["return"][0] - bins["return"][0])
    assert all(ET.parse(tmp_path / name) for name in ("figure.svg", "curves.svg"))
    assert (tmp_path / "table.tex").read_text().count(r"\\") == 4


def test_curves_from_different_environments_get_axes_of_their_own(tmp_path):
    muzero.report(ROOT / "results/reward-scale", tmp_path, format="svg")
    drawn = (tmp_path / "curves.svg").read_text()
    assert all(f"pendulum:scale={scale}" in drawn for scale in (0.001, 1000))


def test_a_version_1_folder_is_renewed_from_its_data(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/v1/results", tmp_path / "old")
    before = read_results(folder)
    muzero.report(folder, folder, format="pdf")
    after = read_results(folder)
    assert (after.plan, after.rows) == (before.plan, before.rows)
    assert after.record["made_by"] == before.record["made_by"]
    assert [row["depth"] for row in read_csv(folder / "data.csv")] == list("1133")
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("names", "options", "complaint"),
    [
        (["pruning", "cartpole-seeds"], {}, "share no measure"),
        (["pruning"], {"baseline": "minimax depth=3"}, "unknown baseline"),
        (["pruning"], {"format": "gif"}, "unknown format"),
        (["pruning", "pruning"], {}, "twice"),
        (["benchmarks"], {}, "no results"),
    ],
)
def test_what_cannot_be_reported_is_refused(tmp_path, names, options, complaint):
    with pytest.raises(muzero.UserError, match=complaint):
        muzero.report([ROOT / "results" / name for name in names], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_text_stays_text():
    texts = ["- a", "1. a", "1.5", "max_depth", "_a_", "~~a~~"]
    assert list(map(as_markdown, texts)) == [
        r"\- a",
        r"1\. a",
        "1.5",
        "max_depth",
        r"\_a\_",
        r"\~\~a\~\~",
    ]
    assert r"{}[a\_\%{\textbackslash}x] & $-$1e-05 \\" in latex_table(
        "ab", [[r"[a_%\x]", "-1e-05"]]
    )


def test_node_counts_must_be_equal_on_any_processor():
    results = read_results(ROOT / "results/pruning")
    old, new = figures_of(results, True), figures_of(results, True)
    assert all(row["agrees"] is not False for row in judge(results.plan, old, new, False))
    old["with ordering depth=6", "nodes_per_move"][3] += 1
    (row,) = (row for row in judge(results.plan, old, new, False) if row["agrees"] is False)
    assert (row["variant"], row["check"]) == ("with ordering depth=6", "equality")


def test_a_stored_seed_is_rarely_rejected_by_the_others():
    verdicts = []
    for folder in sorted(path.parent for path in ROOT.glob("results/*/data.csv")):
        results = read_results(folder)
        figures = figures_of(results, False)
        for seed in results.plan.seeds if folder.name != "pruning" else ():
            # The seed is judged as if it were a rerun of the next one.
            other = results.plan.seeds[results.plan.seeds.index(seed) - 1]
            old = {key: {s: x for s, x in v.items() if s != seed} for key, v in figures.items()}
            new = {key: {other: v[seed]} for key, v in figures.items() if seed in v}
            verdicts.append(any(r["agrees"] is False for r in judge(results.plan, old, new, False)))
    assert len(verdicts) > 80 and sum(verdicts) / len(verdicts) <= 0.05


def test_a_report_for_a_paper_takes_names_columns_and_a_size(tmp_path):
    stored(tmp_path / "r")
    settings = {"size": [3.3, 2.2], "title": "", "names": {"c=2": "λ ≤ 2"}, "columns": ["return"]}
    muzero.report(tmp_path / "r", tmp_path / "paper", format="svg", settings=settings)
    table = (tmp_path / "paper/table.tex").read_text("utf-8")
    assert table.isascii() and r"\lambda" in table and "ms per move" not in table
    assert table.count(r"\textbf") == table.count(r"\dagger") == 2
    widths = {ET.parse(x).getroot().get("width") for x in tmp_path.glob("paper/figure*.svg")}
    assert widths == {"237.6pt"}


def test_the_default_table_counts_simulations_in_training_and_names_keys_in_words(tmp_path):
    (tmp_path / "a.toml").write_text("""question = "?"
preset = "cartpole"
seeds = 1
set = {steps = 1000, replay.reanalyse = 0.5}
grid.collect.simulations = [2, 8]""")
    plan = load_plan(tmp_path / "a.toml")
    costs = {"nodes_per_move": 16, "ms_per_move": 1, "train_seconds": 2}
    rows = [{"variant": v.name, "seed": 0, "return": 1} | costs for v in plan.variants]
    write_results(tmp_path / "r", Results(plan, rows, [], [], RECORD), "svg")
    head, _, *body = (tmp_path / "r/table.tex").read_text().splitlines()[2:6]
    assert head == r"Variant & Return & Simulations in training \\"
    assert body[1] == r"simulations in training: 8 & 1.00 & 12,000 \\"
    assert "collect" not in (tmp_path / "r/figure.svg").read_text()


def test_a_finding_is_markdown(tmp_path):
    stored(tmp_path / "r", text=f'finding = "Set `c` to 2."\n{GRID}')
    assert "Set `c` to 2." in (tmp_path / "r/README.md").read_text()


def test_a_column_has_one_precision():
    rows = [{"return": (2.33, 0.716, 3.94)}, {"return": (3.2, 2.3, 4.1)}]
    assert _column(rows, "return") == ["2.33 [0.72, 3.94]", "3.20 [2.30, 4.10]"]


def test_each_environment_has_a_precision_of_its_own():
    rows = [{"env": "a", "return": (402.3, 301, 504)}, {"env": "b", "return": (0.25, 0.1, 0.4)}]
    assert _column(rows, "return") == ["402 [301, 504]", "0.250 [0.100, 0.400]"]


def test_results_name_a_command_that_reruns_them_and_who_saw_the_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(ROOT / "results/cartpole-planners", tmp_path / "my res/mine")
    said = muzero.report(folder, folder)["true_state"]
    assert "muzero reproduce 'my res/mine'" in (text := (folder / "README.md").read_text())
    assert "UCT" in said and "random" not in said and "shows the true state" in text


def test_a_lone_method_gets_no_score_from_its_own_seeds(tmp_path):
    lone = GRID.replace("[1, 2, 3]", "[2]").split("report =")[0]
    assert stored(tmp_path / "r", text=lone)["overall"] == {}
    assert "bold" not in (tmp_path / "r/README.md").read_text()
