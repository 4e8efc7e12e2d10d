"""A training run from start or checkpoint to its folder of results."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from muzero.assembly.build import doubts, make_trainer
from muzero.assembly.parts import Parts, given_object
from muzero.assembly.policy import require_turn_shown
from muzero.config.loading import load_config
from muzero.config.schema import Config
from muzero.core.errors import UserError, about
from muzero.core.files import locked, write_atomically, write_json
from muzero.core.formatting import UNTRAINED
from muzero.core.progress import Bar, progress_bar, say, warn
from muzero.core.settings import OBJECT
from muzero.core.trust import require, takes_trust
from muzero.core.types import Task
from muzero.envs.host.contract import HostTask
from muzero.envs.names import EnvSpec
from muzero.envs.spaces import read_spaces, require_same_keys, write_spaces
from muzero.envs.survey import require_learnable
from muzero.networks.network import Weights
from muzero.planners.agent import Agent
from muzero.runs import agents, provenance
from muzero.runs.callbacks import Callback, RunView, Symptoms, run_callbacks
from muzero.runs.monitor import Monitor
from muzero.runs.planner_names import trained_source
from muzero.runs.process import in_first_process
from muzero.runs.signals import Hung, deferred_signals
from muzero.runs.storage import arrays, checkpoints
from muzero.runs.storage.folder import SUMMARY_VERSION, MetricLog, Row, RunFolder
from muzero.training.devices import WHOLE, highest_on_any_host
from muzero.training.trainer import Trainer, TrainState

LOGGED_ROWS = 200


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it had saved its state."""

    def __init__(self, number: int, folder: Path) -> None:
        super().__init__(f"stopped and saved to {folder}. Add --resume to go on")
        self.number = number


@takes_trust
def train(
    config: str | Path | Mapping[str, Any] | Config,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    env: EnvSpec | None = None,
    callbacks: Sequence[Callback] = (),
    trust: bool = False,
) -> dict[str, Any]:
    """Train a preset, TOML file or mapping into the folder `out`, and return its summary.

    `overrides` maps dotted keys to values. `out` defaults to `runs/NAME-SEED`. `env` replaces the
    config's. Each of `callbacks` gets every row of metrics, and may return True to end the run.
    """
    started, name = time.monotonic(), "run"
    given = {key: v for key, v in (("seed", seed), ("env", env)) if v is not None}
    if not isinstance(config, Config):
        name = Path(config.get("preset", name) if isinstance(config, Mapping) else config).stem
        config = load_config(config, {**(overrides or {}), **given})
    elif overrides or given:
        raise UserError("seed, env and overrides do not apply to a resolved config")
    require(config.model_dump(), config.origin.stored_in)
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if odd := [callback for callback in callbacks if not callable(callback)]:
        raise UserError(f"a callback must be a function of one row of metrics, not {odd[0]!r:.60}")
    folder = RunFolder(Path(out or f"runs/{name.lower()}-{config.seed}").expanduser())
    with ExitStack() as stack:
        trainer = stack.enter_context(closing(make_trainer(config, parts := Parts(config))))
        if conditions := config.origin.conditions:
            say(f"For {config.env}, the preset uses its keys when.{' and when.'.join(conditions)}")
        for message in doubts(parts, trainer):
            warn(message)
        is_new = not (resume and folder.latest_checkpoint())
        require_same_keys(trainer.task, read_spaces(folder.path) if resume else None, "the run")
        if is_new:
            require_turn_shown(config, trainer.task)
        if is_new and not config.is_offline:
            require_learnable(trainer.task, trainer.policy.remembers)
            callbacks = [partial(_require_whole_observations, trainer.task), *callbacks]
        simulator = trainer.task.simulator
        if config.model == "learned" and simulator and not simulator.deterministic:
            warn(
                f"{config.env} is random, and the model imagines one outcome. Try model=stochastic"
            )
        initial = first_weights(config, trainer) if is_new else None
        run = _Run(config, trainer, folder, started, callbacks)
        if jax.process_index() == 0:
            stack.enter_context(locked(folder.path))
        in_first_process(lambda: folder.check_usable(config, resume))
        summary = run.go(initial, stack.enter_context(deferred_signals()))
    say(f"The run is in {folder.path}")
    return summary


def _require_whole_observations(task: Task, _: Row) -> None:
    if isinstance(task, HostTask) and task.observations.loss:
        raise UserError(task.observations.loss)


def first_weights(config: Config, trainer: Trainer) -> Weights | None:
    """Those that `init` names, if it is set."""
    if not (spec := config.init):
        return None
    with about("init"):
        source = trained_source(
            given_object(config, "init", spec) if spec.startswith(OBJECT) else spec
        )
        if source is None:
            raise UserError(f"{spec} has no weights")
        return agents.initial_weights(source, config, trainer.task, trainer.policy.network)


class _Run:
    def __init__(
        self,
        config: Config,
        trainer: Trainer,
        folder: RunFolder,
        started: float,
        callbacks: Sequence[Callback],
    ) -> None:
        self.config, self.trainer, self.folder, self.started = config, trainer, folder, started
        self.writes = jax.process_index() == 0
        self.log: MetricLog | None = None
        self.untrained: Row = {}  # its evaluation, until a row has logged it
        self.warn_once = cache(warn)
        self.monitor = Monitor(config.monitor, trainer)
        self.monitor.folder = folder if self.writes else None
        task = trainer.task
        symptoms = Symptoms(config.steps, task.num_actions > 1, task.num_players > 1)
        watching: list[Callback] = [symptoms, *callbacks] * self.writes
        self.callbacks: list[Callback] = [self.monitor, *watching]

    def go(self, initial: Weights | None, signals: list[int]) -> dict[str, Any]:
        trainer, size = self.trainer, self.trainer.steps_per_iteration
        state, seconds = checkpoints.first_state(self.folder, self.config, trainer, initial)
        self.started -= seconds
        with ExitStack() as stack:
            if self.writes:
                write_atomically(self.folder.config, self.config.to_toml())
                write_spaces(self.folder.path, trainer.task)
                log = MetricLog(self.folder, state.iteration * size)
                self.log = stack.enter_context(closing(log))
                scores: list[Any] = [
                    row.get("eval_return", row.get("score", -np.inf)) for row in log.rows
                ]
                self.monitor.best = max(scores, default=-np.inf)
            bar = stack.enter_context(progress_bar("train", trainer.iterations * size, self.writes))
            bar(int(state.iteration) * size, "compiling")
            saved_at, signalled, ended = time.monotonic(), 0, False

            while state.iteration < trainer.iterations and not (signalled or ended):
                # Environments step before or after an iteration changes the state, never during.
                with suppress(Hung):
                    if self.monitor.times and not state.iteration:
                        found = self.monitor.measure(self._agent(state.learner.weights))
                        self.untrained = {UNTRAINED + key: x for key, x in found.items()}
                    state, row = trainer.iterate(state)
                    state, ended = self._report(state, row, bar)
                signalled = highest_on_any_host(max(signals, default=0))
                if highest_on_any_host(
                    time.monotonic() - saved_at > self.config.checkpoint_seconds
                ):
                    self._save(state)
                    saved_at = time.monotonic()

        summary = self._save(state)
        if signalled and not summary["finished"]:
            raise Interrupted(signalled, self.folder.path)
        return summary

    def _report(self, state: TrainState, row: Row, bar: Bar) -> tuple[TrainState, bool]:
        """Show the row, and at intervals log it. Callbacks may set weights, or end the run."""
        bar(row["env_steps"], f"return {row['return']:.3g}" if "return" in row else "")
        done, iterations = int(state.iteration), self.trainer.iterations
        is_logged = done % max(1, iterations // LOGGED_ROWS) == 0 or done == iterations
        if not (is_logged or self.monitor.is_due(row["env_steps"])):
            return state, False
        row |= {"wall_seconds": self._seconds(), **self.untrained}
        self.untrained = {}
        run = RunView(
            partial(self._agent, state.learner.weights), self.trainer.initial_params, self.warn_once
        )
        try:
            stop = run_callbacks(self.callbacks, row, run)
        except Exception:
            if jax.process_count() == 1:
                self._save(state)
            raise
        if self.log:
            self.log.add(row)
        if run.new_params is not None:
            params = self.trainer.devices.put(run.new_params, WHOLE)
            state = state._replace(learner=self.trainer.with_params(state.learner, params))
        return state, bool(highest_on_any_host(stop))

    def _agent(self, weights: Weights) -> Agent:
        trainer, name = self.trainer, str(self.folder.path)
        local = jax.tree.map(lambda x: np.asarray(x.addressable_data(0)), weights)
        agent = agents.named_agent(name, self.config, trainer.task, trainer.policy, local)
        agent.is_snapshot = True
        return agent

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def _save(self, state: TrainState) -> dict[str, Any]:
        state, folder = self.trainer.to_host(state), self.folder
        weights, rows = state.learner.weights, self.log.rows if self.log else []
        evaluated = [row["eval_return"] for row in rows if "eval_return" in row]
        summary = {
            "format_version": SUMMARY_VERSION,
            "env": self.config.env,
            "seed": self.config.seed,
            "finished": bool(state.iteration == self.trainer.iterations),
            "env_steps": int(state.iteration) * self.trainer.steps_per_iteration,
            "episodes": int(state.episode_stats.episodes),
            "train_return": rows[-1].get("return") if rows else None,
            "eval_return": evaluated[-1] if evaluated else None,
            "wall_seconds": self._seconds(),
            "eval_seconds": round(sum(row.get("eval_seconds", 0) for row in rows), 2),
            "parameters": sum(x.size for x in jax.tree.leaves(weights.params)),
            "params_sha256": arrays.sha256(weights),
            "device": jax.devices()[0].device_kind,
            **provenance.describe(),
        }

        def write() -> None:
            checkpoints.save(folder, self.config, state, self._seconds())
            arrays.save(folder.weights, weights)
            # Imported late, so that matplotlib does not delay the first iteration.
            from muzero.reports.plots import training_curves

            is_game = self.trainer.task.num_players > 1
            write_atomically(folder.curves, training_curves(rows, self.config.env, is_game))
            write_json(folder.summary, summary)

        in_first_process(write)
        return summary
