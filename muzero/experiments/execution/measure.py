"""What one job does."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from muzero.core.errors import UserError
from muzero.core.files import read_json, write_json
from muzero.core.formatting import CURVES, UNTRAINED
from muzero.core.progress import say
from muzero.core.turns import seats
from muzero.envs.names import make_task
from muzero.evaluation.episodes import (
    Player,
    derived_seed,
    play_episodes,
    random_opening,
    round_robin,
)
from muzero.evaluation.grading import every_case, grade_cases, make_judge
from muzero.evaluation.nash import nash_conv
from muzero.evaluation.puzzles import held_out, solve_puzzles
from muzero.experiments.execution import inputs
from muzero.experiments.execution.inputs import Inputs, Recorder
from muzero.experiments.execution.jobs import run_folder, set_aside
from muzero.experiments.spec.plan import FORMAT_VERSION, Measure, Plan, Variant
from muzero.planners.base import RandomPlanner
from muzero.runs import provenance
from muzero.runs.agents import with_options
from muzero.runs.planner_names import (
    join,
    make_planner,
    opponent_for,
    resolved_options,
    weights_hash,
)
from muzero.runs.storage.folder import Row, RunFolder
from muzero.runs.train import train

_CURVE_POINTS = 25


def _train(plan: Plan, run: str, work: Path, recorder: Recorder, keep_stale: bool) -> Inputs:
    """Finish the run, or start it anew if it is stale. Returns what it was made from."""
    config = plan.runs[run].model_copy(update={"seed": plan.seeds[0]})
    folder = RunFolder(run_folder(work, plan, run, config.seed))
    stamp = inputs.stamp_of(folder.path)
    earlier: Inputs = {}
    if folder.config.exists():
        earlier = read_json(stamp) if stamp.exists() else {inputs.SOURCE: "unknown"}
        if (reasons := inputs.changes(earlier)) and not keep_stale:
            say(f"training anew, since {' and '.join(reasons)}")
            set_aside(folder.path, work)
            earlier = {}
    if folder.summary.exists() and read_json(folder.summary)["finished"]:
        return earlier
    recorder.note_runs([config.init, config.monitor.opponent if config.monitor.times else ""])
    recorder.note_dataset(config.data)
    noted: Inputs = {}

    def note_inputs(_: Any = None) -> None:
        if (now := recorder.snapshot(plan) | earlier) != noted:
            noted.update(now)
            write_json(stamp, now)

    note_inputs()
    try:
        train(config, folder.path, resume=folder.config.exists(), callbacks=[note_inputs])
    finally:
        note_inputs()
    return noted


def _figures(plan: Plan, run: str, work: Path) -> tuple[Row, list[Row]]:
    """Figures of the finished run, and its curves."""
    seed = plan.seeds[0]
    folder = RunFolder(run_folder(work, plan, run, seed))
    rows, curves = folder.read_metrics(), []
    # The first update compiles, which takes far less time where an earlier job has done it.
    start = next((row["wall_seconds"] for row in rows if "loss" in row), 0)
    total = read_json(folder.summary)["wall_seconds"]
    figures = {"train_seconds": round(total - start, 2), "compile_seconds": start}
    is_game = make_task(plan.runs[run].env).num_players > 1
    for key in list(CURVES)[is_game:]:
        if logged := [row for row in rows if key in row]:
            # The area under the curve says how fast a run learned, where all end up alike.
            figures[f"curve_{key}"] = float(np.mean([row[key] for row in logged]))
            every = max(1, len(rows) // _CURVE_POINTS) if key == "return" else 1
            kept = [row for row in rows[::-every][::-1] if key in row]
            kept[:0] = [
                {"env_steps": 0, key: row[UNTRAINED + key]}
                for row in rows
                if UNTRAINED + key in row
            ]
            curves += [
                {
                    "run": run,
                    "seed": seed,
                    "env_steps": r["env_steps"],
                    "curve": key,
                    "value": r[key],
                }
                for r in kept
            ]
    return figures, curves


def _own_figures(plan: Plan, variant: Variant, figures: Row) -> Row:
    """A run's curves belong only to the variant that plays as the run was trained to."""
    config = plan.runs[variant.run]
    if (
        "at" not in variant.options
        and with_options(config, variant.options).search == config.search
    ):
        return figures
    return {key: value for key, value in figures.items() if not key.startswith("curve_")}


def _player(plan: Plan, variant: Variant, work: Path) -> Player:
    name = variant.planner or str(run_folder(work, plan, variant.run, plan.seeds[0]))
    if variant.planner and weights_hash(name, variant.options.get("at")) != variant.weights_sha256:
        raise UserError(f"the weights of {name} are not those that this experiment was made with")
    task = make_task(variant.measure.env)
    task = held_out(task) if variant.measure.what == "solved" else task
    # Earlier releases stored the options of all parts, and those that do not apply are left out.
    return Player(
        variant.name, make_planner(join(name, resolved_options(name, variant.options)), task)
    )


def _measure(player: Player, measure: Measure, seed: int) -> Row:
    task = player.planner.task
    if measure.what == "return":
        opponent = opponent_for(task, measure.opponent)
        play_episodes(player, opponent, measure.episodes, seed, measure.opening, measure.seat)
        lead = {"margin": float(np.mean(player.margins))} if seats(task) else {}
        return {"return": float(np.mean(player.returns)), **lead, **player.costs()}
    if measure.what == "nash_conv":
        return {"nash_conv": nash_conv(player.planner, seed)["nash_conv"]}
    if measure.what == "solved":
        found = solve_puzzles(player, measure.episodes, seed)
        return {key: value for key, value in found.items() if isinstance(value, float)}
    if measure.what == "nodes":
        with closing(task.open()) as episode:
            for start in (derived_seed(seed, i) for i in range(measure.episodes)):
                position, _ = random_opening(episode, RandomPlanner(task), start, measure.opening)
                player.prepare(position, start)
                player.plan(position)
        return dict(player.costs())
    judge = make_judge(task)
    cases = list(map(judge.notation.line, measure.positions)) or every_case(judge)
    actions, mistakes = grade_cases(player.planner, judge, cases, seed)
    figures: Row = {"mistakes": len(mistakes)}
    figures["value_lost"] = sum(mistake["value_lost"] for mistake in mistakes) / len(cases)
    if not measure.positions and (worst := judge.worst_results(cases, actions)):
        figures["worst_result"] = min(worst)
    for case in cases[:: max(1, len(cases) // 20)]:
        player.prepare(case.position, seed)
        player.plan(case.position)
    return figures | player.costs()


def perform(plan: Plan, work: Path, keep_stale: bool = False) -> dict[str, Any]:
    """Train and measure the one seed of `plan`."""
    seed, recorder = plan.seeds[0], Recorder(work)
    stamps = [_train(plan, run, work, recorder, keep_stale) for run in plan.runs]
    trained = {run: _figures(plan, run, work) for run in plan.runs}
    recorder.note_runs(
        [
            spec
            for v in plan.variants
            for spec in (v.planner and join(v.planner, v.options), v.measure.opponent)
        ]
    )
    started = time.monotonic()
    players = [_player(plan, variant, work) for variant in plan.variants]
    matches = []
    if plan.is_tournament:
        measure = plan.variants[0].measure
        points = round_robin(players, measure.episodes, seed, measure.opening)
        figures: list[Row] = [dict(player.costs()) for player in players]
        matches = [
            {
                "seed": seed,
                "variant": a.name,
                "opponent": b.name,
                "games": 2 * len(points),
                "points": points[:, i, j].sum(),
            }
            for i, a in enumerate(players)
            for j, b in enumerate(players)
            if i < j
        ]
    else:
        figures = [
            _measure(p, v.measure, seed) for p, v in zip(players, plan.variants, strict=True)
        ]
    training = (
        0
        if matches
        else sum(run["train_seconds"] + run["compile_seconds"] for run, _ in trained.values())
    )
    return {
        "format_version": FORMAT_VERSION,
        "rows": [
            {
                "variant": variant.name,
                "seed": seed,
                **own,
                **(_own_figures(plan, variant, trained[variant.run][0]) if variant.run else {}),
            }
            for variant, own in zip(plan.variants, figures, strict=True)
        ],
        "matches": matches,
        "curves": [] if matches else [row for _, curves in trained.values() for row in curves],
        "seconds": training + time.monotonic() - started,
        "inputs": recorder.snapshot(plan) | {k: v for stamp in stamps for k, v in stamp.items()},
        "made_by": provenance.describe(),
    }
