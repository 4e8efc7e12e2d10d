"""Is a MuZero agent limited by its model, its value function or its search?"""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from muzero.core.env import Env
from muzero.core.errors import UserError
from muzero.core.files import write_atomically, write_json, writing
from muzero.core.progress import progress_bar, say
from muzero.core.settings import Seed, Settings
from muzero.core.trust import require, takes_trust
from muzero.diagnosis import imagination, model_errors
from muzero.diagnosis.calibration import DEPTHS, calibration
from muzero.diagnosis.findings import findings
from muzero.diagnosis.model_errors import Play, Row
from muzero.diagnosis.outcomes import outcome_distributions
from muzero.dynamics.paired import PARTS, PairedDynamics
from muzero.envs.host.copied import CopiedEnv
from muzero.envs.names import EnvSpec
from muzero.envs.simulators import can_simulate, require_zero_sum, simulator_of
from muzero.envs.survey import survey_of
from muzero.evaluation.episodes import Player, play_episodes, usual_opening
from muzero.evaluation.statistics import FEWEST_TO_JUDGE, estimate, paired_lead
from muzero.planners.agent import Agent
from muzero.reports.diagnosis_page import diagnosis_page
from muzero.runs.agents import Source, make_agent
from muzero.runs.planner_names import (
    PlannerSpec,
    load,
    opponent_for,
    trained_source,
)
from muzero.runs.provenance import usable_cores

FORMAT_VERSION = 1
LADDER = (1, 4, 16, 64, 256, 1000)
# Simulations that one point may take by default. Larger searches play fewer episodes.
_EFFORT = 1_000_000
_NO_SIMULATOR = (
    "{}. So this report leaves out the errors along search paths, "
    "the illegal and beyond-the-end shares, the swaps, the true simulator's curve and the tree."
)
_RANDOM = (
    "The environment is random. Its errors include noise that no deterministic model can avoid."
)
_STOCHASTIC = (
    "The model draws its own outcomes, so the errors by depth include their spread. Its search "
    "paths cannot be replayed in the simulator, and only all true parts together can be swapped in."
)


class Scope(Settings):
    """The arguments that say how much is measured."""

    episodes: int | None = Field(default=None, ge=2, le=100_000)
    seed: Seed = 0
    depth: int = Field(default=10, ge=1, le=100)
    most_simulations: int = Field(default=1000, ge=1, le=100_000)


def _obstacle(agent: Agent) -> str:
    """Why the simulator cannot be stepped beside the model, if it cannot."""
    if agent.policy.network.recall:
        return "A search tree holds no memory with which to read real states"
    return "" if can_simulate(agent.task) else survey_of(agent.task).copying.obstacle


def _strengths(
    agent: Agent, scope: Scope, opponent: PlannerSpec | None, episodes: int, moves: float
) -> Row:
    """The swaps and the scaling curves. All play the same starts, so their gains are paired."""
    task, own = agent.task, agent.policy.settings.simulations
    ladder = [*(n for n in LADDER if n < scope.most_simulations), scope.most_simulations]
    has_truth = not _obstacle(agent)
    truths = ("none", "all") if has_truth else ("none",)
    parts = () if agent.policy.network.chance else PARTS
    swaps = [(truth, own) for truth in ("none", *parts, "all") if has_truth]
    curves = [(truth, count) for truth in truths for count in ladder]

    def returns(point: tuple[str, int]) -> list[float]:
        config = agent.config.playing({"truth": point[0], "simulations": point[1]})
        source = Source(agent.name, config, agent.weights)
        player = Player("", make_agent(source, task))
        affordable = max(FEWEST_TO_JUDGE, 2 * int(_EFFORT / (2 * moves * point[1])))
        count = episodes if scope.episodes or point[1] <= own else min(episodes, affordable)
        play_episodes(
            player,
            opponent_for(task, opponent),
            count,
            scope.seed,
            usual_opening(task),
            shown=False,
        )
        return player.returns

    points = sorted({("none", own), *swaps, *curves}, key=lambda point: (-point[1], point))
    # Compiled code runs outside Python's lock. A Gymnasium environment may not expect threads.
    threads = min(len(usable_cores()), 4) if task.simulator else 1
    pool, played = ThreadPoolExecutor(threads), {}
    try:
        with progress_bar("strength", len(points)) as bar:
            for point, found in zip(points, pool.map(returns, points), strict=True):
                played[point] = found
                bar(len(played))
    finally:
        pool.shutdown(cancel_futures=True)

    def row(point: tuple[str, int]) -> Row:
        mine = played[point]
        mean, gain = estimate(mine), estimate(np.subtract(mine, played["none", own][: len(mine)]))
        return {
            "truth": point[0],
            "simulations": point[1],
            "episodes": len(mine),
            "mean_return": mean.value,
            "interval": [mean.low, mean.high],
            "gain": gain.value,
            "gain_interval": [gain.low, gain.high],
            "lead": paired_lead(mine, played["none", own]),
            "returns": mine,
        }

    return {"swaps": list(map(row, swaps)), "scaling": list(map(row, curves))}


def _own_play(agent: Agent, env: Env | None, scope: Scope, episodes: int) -> Play:
    play = model_errors.own_play(
        agent, env, agent.config.discount, episodes, scope.seed, usual_opening(agent.task)
    )
    return play._replace(reward=np.sign(play.reward)) if agent.config.targets.clip_rewards else play


def _by_search_depth(agent: Agent, scope: Scope, episodes: int) -> list[Row]:
    """Tree search plays, whichever planner the run has. At depth 0 the policy plays alone."""
    rows = []
    for depth in (d for d in DEPTHS if d <= scope.depth):
        changes = {"max_depth": depth, "planner": "mcts"} if depth else {"rule": "none"}
        limited = make_agent(Source("", agent.config.playing(changes), agent.weights), agent.task)
        play = _own_play(limited, None, scope, episodes)
        rows.append({"depth": depth} | calibration(agent.policy, limited.weights, play))
    return rows


def examine(agent: Agent, scope: Scope, episodes: int) -> Row:
    """The errors of an agent's model, and examples of them."""
    task, policy, weights = agent.task, agent.policy, agent.weights
    env = None if _obstacle(agent) else simulator_of(task)
    play = _own_play(agent, env, scope, episodes)
    if isinstance(env, CopiedEnv):
        task = copy.copy(task)
        task.simulator = env
    unrolled = model_errors.unroll(policy, weights, play, scope.depth)
    found: Row = {
        "steps_per_episode": len(play.reward) / episodes,
        "by_depth": model_errors.along_play(unrolled),
        "value_function": model_errors.value_function(policy, weights, play),
        "trajectory": imagination.trajectory(
            task, play, unrolled, imagination.worst_start(unrolled)
        ),
        "search": None,
        "tree": None,
        "outcomes": None,
    }
    if env and policy.network.chance:
        found["outcomes"] = outcome_distributions(task, policy, weights, play)
    elif env:
        # The errors are measured along a tree, whichever planner the run has.
        true, clips = policy.history.wrap(env), agent.config.targets.clip_rewards
        paired = PairedDynamics(policy.dynamics, true, "none", agent.config.discount, clips, True)
        searcher = replace(policy.searcher, identity=None)
        probe = replace(policy, dynamics=paired, searcher=searcher, planner=None)
        probe = probe.with_settings(backend="native")
        trees = model_errors.search_trees(probe, weights, play.before, scope.seed)
        found |= {
            "search": model_errors.along_search(trees),
            "tree": imagination.tree_nodes(task, trees),
        }
    if isinstance(env, CopiedEnv):
        env.raise_failure()
    return found


@takes_trust
def diagnose(
    run: PlannerSpec,
    out: str | Path | None = None,
    *,
    env: EnvSpec | None = None,
    episodes: int | None = None,
    seed: int = 0,
    depth: int = 10,
    most_simulations: int = 1000,
    opponent: PlannerSpec | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Measure a run's learned model. With `out`, also writes report.html and diagnosis.json.

    `episodes` is for each point: by default 10, or 100 games, and fewer with many simulations.
    In a game the opponent is by default the run's `monitor.opponent`.
    """
    scope = Scope.parse(
        {"episodes": episodes, "seed": seed, "depth": depth, "most_simulations": most_simulations}
    )
    source = trained_source(run)
    if source is None or not source.config.is_learned:
        raise UserError(
            f"{run} plans on the true simulator, so it has no learned model to diagnose. "
            "Name a MuZero run, such as pretrained/cartpole"
        )
    agent, config = load(run, env), source.config
    task, search = agent.task, agent.policy.settings
    require_zero_sum(task, "diagnose")
    if search.rule == "none" or search.truth != "none":
        raise UserError(
            "diagnose examines the learned search, so it takes neither search=none nor truth="
        )
    if task.num_players == 2 and not opponent:
        require(opponent := config.monitor.opponent, config.origin.stored_in)
    opponent_for(task, opponent)
    if out is not None:
        with writing(out := Path(out).expanduser()):
            out.mkdir(parents=True, exist_ok=True)

    episodes = scope.episodes or (10, 100)[task.num_players - 1]
    say("Replaying the model's predictions")
    found = examine(agent, scope, episodes)
    moves = found["steps_per_episode"] / task.num_players
    simulator = None if _obstacle(agent) else simulator_of(task)
    report = {
        "format_version": FORMAT_VERSION,
        "run": str(run),
        "env": task.name,
        "seed": scope.seed,
        "episodes": episodes,
        "opponent": opponent and str(opponent),
        "simulations": search.simulations,
        "discount": config.discount,
        "trained_unroll": config.targets.unroll,
        "notes": [_NO_SIMULATOR.format(_obstacle(agent))]
        if simulator is None
        else [_STOCHASTIC]
        if config.model == "stochastic"
        else [_RANDOM] * (not simulator.deterministic),
        **found,
        "by_search_depth": _by_search_depth(agent, scope, episodes),
        **_strengths(agent, scope, opponent, episodes, moves),
    }
    report["findings"] = findings(report)
    if out is not None:
        write_json(Path(out) / "diagnosis.json", report)
        write_atomically(Path(out) / "report.html", diagnosis_page(report))
    return report
