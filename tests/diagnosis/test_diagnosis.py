import json
import shutil
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import muzero
from muzero.api.diagnose import Scope, _by_search_depth, examine
from muzero.core.types import Edge, Leaf, Position
from muzero.diagnosis.calibration import calibration
from muzero.diagnosis.findings import findings
from muzero.diagnosis.model_errors import Play
from muzero.dynamics.networked import SimulatedDynamics
from muzero.dynamics.paired import BEYOND, ENDED, GOING, ILLEGAL, PARTS, PairedDynamics
from muzero.evaluation.statistics import paired_lead
from tests import toys
from tests.helpers import ROOT


@dataclass(frozen=True)
class Faulty(SimulatedDynamics):
    """The true simulator as a model, but for a reward 0.5 too high on the third imagined step."""

    def leaf(self, weights, positions):
        leaf = super().leaf(weights, positions)
        return leaf._replace(state=(leaf.state, jnp.zeros(leaf.value.shape, int)))

    def model(self, weights):
        true = super().model(weights)

        def model(key, state, action):
            (edge, leaf), depth = true(key, state[0], action), state[1] + 1
            reward = edge.reward + 0.5 * (depth == 3)
            return edge._replace(reward=reward), leaf._replace(state=(leaf.state, depth))

        return model


@pytest.mark.parametrize("kind", [SimulatedDynamics, Faulty])
def test_the_simulator_has_no_errors_and_a_planted_fault_is_found_at_its_depth(kind):
    agent = muzero.load("pretrained/connect-four:simulations=100")
    agent.policy = replace(agent.policy, dynamics=kind(**vars(agent.policy.dynamics)))
    found = examine(agent, Scope(depth=5), 2)
    assert found["search"]["illegal_share"] == found["search"]["beyond_end_share"] == 0
    for rows in (found["by_depth"], found["search"]["by_depth"][:5]):
        assert [row["depth"] for row in rows] == [1, 2, 3, 4, 5]
        assert [row["reward_error"] for row in rows] == [0, 0, 0.5 * (kind is Faulty), 0, 0]
        assert max(max(row["value_error"], row["policy_error"]) for row in rows) < 1e-4


def test_predictions_are_compared_with_the_returns_of_their_own_episodes():
    agent = muzero.load("pretrained/cartpole")
    seen = [agent.task.open().reset(0)] * 3
    # Two episodes, with returns 1 + 2 / 2 and 2, and then 5.
    reward, discount, left, value = np.array([[1, 2, 5], [0.5, 0, 0], [1, 0, 0], [3, 5, 5]])
    play = Play(seen, seen, None, reward, discount, left, value)
    found = calibration(agent.policy, agent.weights, play)
    assert [found[key] for key in ("predicted", "real", "excess", "spread")] == [4.5, 3.5, 1, None]


def test_an_ensembles_spread_is_shown_at_each_depth():
    run = ROOT / "tests/fixtures/v3/ensemble"
    rows = _by_search_depth(muzero.load(run), Scope(depth=1), 2)
    assert [row["depth"] for row in rows] == [0, 1] and all(row["spread"] > 0 for row in rows)
    assert rows[0]["predicted"] != rows[1]["predicted"]


def walk(truth, actions):
    """Nim from 3 stones taken, beside a model that always says reward 7 and value 5."""
    env = toys.nim()

    def model(key, state, action):
        leaf = Leaf(state + 100, jnp.zeros((1, 2)), jnp.full(1, 5.0), jnp.ones((1, 2), bool))
        return Edge(jnp.full(1, 7.0), -jnp.ones(1), jnp.zeros(1, bool)), leaf

    def leaf(weights, at):
        return Leaf(at.state, jnp.zeros((1, 2)), at.state / 10, jax.vmap(env.legal)(at.state))

    network = SimpleNamespace(prepare=lambda weights: weights)
    inner = SimpleNamespace(network=network, leaf=leaf, model=lambda weights: model)
    paired, steps = PairedDynamics(inner, env, truth, 1.0, False), []
    leaf, step = (
        paired.leaf(None, Position(jnp.array([3]), None, None)),
        jax.jit(paired.model(None)),
    )
    for action in actions:
        edge, leaf = step(jax.random.key(0), leaf.state, jnp.array([action]))
        figures = (leaf.state.status, edge.reward, leaf.value, edge.terminal, leaf.legal.sum())
        steps.append(tuple(round(x.item(), 3) for x in figures))
    return steps


@pytest.mark.parametrize(
    ("truth", "wanted"),
    [
        ("none", [(7, 5, 0, 2), (7, 5, 0, 2), (7, 5, 0, 2)]),
        ("dynamics", [(7, 0.4, 0, 2), (7, 5, 0, 2), (7, 5, 0, 2)]),
        ("rewards", [(0, 5, 0, 2), (1, 5, 0, 2), (0, 5, 0, 2)]),
        ("legal", [(7, 5, 0, 1), (7, 5, 0, 2), (7, 5, 0, 2)]),
        ("terminals", [(7, 5, 0, 2), (7, 5, 1, 2), (7, 5, 0, 2)]),
    ],
)
def test_each_swap_changes_its_own_part_alone(truth, wanted):
    steps = walk(truth, [0, 0, 0])
    assert [step[0] for step in steps] == [GOING, ENDED, BEYOND]
    assert [step[1:] for step in steps] == wanted


def test_below_an_illegal_move_nothing_is_swapped():
    assert walk("all", [0, 1, 0])[1:] == [(ILLEGAL, 7, 5, 0, 2)] * 2


def test_all_swaps_together_are_alphazeros_search_and_none_is_muzeros():
    agent = muzero.load("pretrained/tictactoe:truth=all")
    task, plain = agent.task, muzero.load("pretrained/tictactoe:fading=false")
    simulated = SimulatedDynamics(plain.policy.network, task.simulator, 1.0, 2.0)
    zero, unswapped = (
        muzero.Agent(task, replace(plain.policy, dynamics=dynamics), agent.weights)
        for dynamics in (simulated, replace(agent.policy.dynamics, truth="none"))
    )
    episode = task.open()
    episode.reset(0)
    position = [episode.step(action) for action in (0, 4, 8)][-1].position
    qs = [planner.plan(position).moves["q"] for planner in (agent, zero, unswapped, plain)]
    np.testing.assert_allclose(qs[0], qs[1], atol=1e-5)
    np.testing.assert_allclose(qs[2], qs[3], atol=1e-5)
    assert np.nanmax(np.abs(qs[0] - qs[3])) > 1e-4


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def fields(value, path=""):
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path)}
    inner = value.items() if isinstance(value, dict) else ()
    return {path}.union(*(fields(item, f"{path}.{key}") for key, item in inner))


@pytest.mark.long
def test_the_report_stands_alone_and_keeps_text_as_text(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "<script>&")
    report = muzero.diagnose(run, tmp_path / "out", episodes=2, most_simulations=1)
    assert json.loads((tmp_path / "out/diagnosis.json").read_text("utf-8")) == report
    first = json.loads((ROOT / "tests/fixtures/v1/diagnosis.json").read_text("utf-8"))
    assert fields(first) <= fields(report)
    assert [row["truth"] for row in report["swaps"]] == ["none", *PARTS, "all"]
    assert report["swaps"][0]["returns"] == muzero.evaluate(run, episodes=2)["returns"]
    root, *below = report["tree"]
    assert root["visits"] == sum(node["visits"] for node in below if node["parent"] == 0) == 4
    page = Page(tmp_path / "out/report.html")
    assert "script" not in page.tags and str(run) in page.text
    assert page.tags.count("img") == 3 and all(a.startswith("data:") for a in page.addresses)
    assert "Spread" not in page.text
    assert page.tags.count("details") == 3 + len(report["tree"])


def test_without_a_simulator_it_says_what_is_left_out(tiny_run, tmp_path):
    report = muzero.diagnose(
        tiny_run, tmp_path, env="py:tests.toys:Sealed", episodes=2, most_simulations=4
    )
    assert report["by_depth"][0]["reward_error"] > 0 and len(report["scaling"]) == 2
    assert (report["search"], report["tree"], report["swaps"]) == (None, None, [])
    assert "cannot be copied" in Page(tmp_path / "report.html").text


@pytest.mark.parametrize("run", ["pretrained/hex", "uct"])
def test_a_planner_with_no_learned_model_is_refused(run, tmp_path):
    with pytest.raises(muzero.UserError, match="no learned model"):
        muzero.diagnose(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_findings_start_with_the_costliest_error_and_say_only_what_is_true():
    def strength(truth, simulations, gain):
        interval, lead = [gain - 1, gain + 1], int(np.sign(gain)) * (abs(gain) > 1)
        keys = {"gain": gain, "gain_interval": interval, "lead": lead, "returns": [gain] * 8}
        return {"truth": truth, "simulations": simulations, "episodes": 8} | keys

    by_depth = [
        {"depth": 1, "steps": 3, "value_error": 1.0, "reward_error": 0.0},
        {"depth": 2, "steps": 1, "value_error": 9.0, "reward_error": 0.0},
    ]
    report = {
        "search": {"by_depth": by_depth, "illegal_share": 0.01, "beyond_end_share": 0.5},
        "swaps": [strength("legal", 16, 5), strength("terminals", 16, 0.5), strength("all", 16, 5)],
        "scaling": [strength("none", 1, -7), strength("none", 16, 0)],
        "by_search_depth": [
            {"depth": d, "excess": x, "excess_interval": [x - 1, x + 1]}
            for d, x in ((0, -2), (3, 4))
        ],
        "value_function": {"error": 1, "mean_size": 100},
        "simulations": 16,
        "discount": 0.99,
        "outcomes": None,
    }
    found = findings(report)
    assert list(found)[:4] == ["illegal moves", "ends", "imagined values", "model"]
    assert "off by 3 on average, and most at depth 2, by 9" in found["imagined values"]
    assert "2 [1, 3] too low without search, and 4 [3, 5] too high" in found["depth"]
    assert "from 1 to 16 simulations changes the return by 7 [6, 8]" in found["search"]
    assert "helps" in found["search"] and "discounted by 0.99" in found["value function"]


def test_a_lead_needs_enough_differences():
    assert paired_lead([1] * 4 + [0] * 96, [0] * 100) == 0
    assert (paired_lead([1] * 7, [0] * 9), paired_lead([0] * 7, [1] * 7)) == (1, -1)
    assert paired_lead([3, 3], [3, 3]) == 0
